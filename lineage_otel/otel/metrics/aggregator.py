"""Sums and histograms for our own pipeline. ``benchmarks/own_parts.py`` compares them with the SDK's."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    Histogram,
    HistogramDataPoint,
    Metric,
    NumberDataPoint,
    Sum,
)

from lineage_otel.util.reentry import Lock, new_lock

Labels = Mapping[str, Any]


class _Series:
    __slots__ = ("buckets", "greatest", "labels", "least", "total")

    def __init__(self, labels: Labels, buckets: int, first: float) -> None:
        self.labels, self.buckets = labels, [0] * buckets
        self.total, self.least, self.greatest = 0 * first, first, first


class _Instrument:
    """A histogram, or a counter if ``bounds`` is None."""

    def __init__(
        self, name: str, unit: str, description: str, bounds: Sequence[float] | None, lock: Lock
    ) -> None:
        self._about, self._bounds = (name, description, unit), bounds
        self._series: dict[tuple[Any, ...], _Series] = {}
        self._since = time.time_ns()
        self._lock = lock

    def record(self, value: float, labels: Labels) -> None:
        key, bounds = (*labels, *labels.values()), self._bounds or ()
        with self._lock:
            series = self._series.get(key) or self._series.setdefault(
                key, _Series(labels, len(bounds) + 1, value)
            )
            series.buckets[bisect_left(bounds, value)] += 1
            series.total += value
            if not series.least <= value <= series.greatest:
                series.least, series.greatest = min(series.least, value), max(series.greatest, value)

    def collect(self, temporality: AggregationTemporality) -> Metric | None:
        with self._lock:
            times = (self._since, time.time_ns())
            points = [self._point(series, *times) for series in self._series.values()]
            if temporality is AggregationTemporality.DELTA:
                self._series, self._since = {}, times[1]
        data = Sum(points, temporality, True) if self._bounds is None else Histogram(points, temporality)
        return Metric(*self._about, data) if points else None

    def _point(self, series: _Series, start: int, end: int) -> Any:
        if self._bounds is None:
            return NumberDataPoint(series.labels, start, end, series.total)
        buckets = tuple(series.buckets)
        return HistogramDataPoint(
            series.labels,
            start,
            end,
            sum(buckets),
            series.total,
            buckets,
            self._bounds,
            series.least,
            series.greatest,
        )


class MetricAggregator:
    """Implements ``otel.metrics.instruments.Meter``, and holds the values until they are collected."""

    def __init__(self) -> None:
        self._lock = new_lock()
        """The instruments share one, as ``is_inside`` asks every lock."""
        self._instruments: list[_Instrument] = []
        self._before_collecting: list[Callable[[], None]] = []

    def histogram(
        self, name: str, unit: str, description: str, bounds: Sequence[float] | None
    ) -> Callable[..., None]:
        self._instruments.append(_Instrument(name, unit, description, bounds, self._lock))
        return self._instruments[-1].record

    def counter(self, name: str, unit: str, description: str) -> Callable[..., None]:
        return self.histogram(name, unit, description, None)

    def observed_counter(self, name: str, unit: str, description: str, read: Callable[[], int]) -> None:
        add, last = self.counter(name, unit, description), 0

        def catch_up() -> None:
            nonlocal last
            before, last = last, read()
            add(last - before, {})

        self._before_collecting.append(catch_up)

    def collect(self, temporality: AggregationTemporality) -> list[Metric]:
        for catch_up in self._before_collecting:
            catch_up()
        return [metric for instrument in self._instruments if (metric := instrument.collect(temporality))]
