"""Which run, conversation and session does an interception belong to?"""

from __future__ import annotations

import random
import re
from collections import deque
from collections.abc import Callable

from lineage_otel.correlate.hints import News
from lineage_otel.correlate.origin import Origin
from lineage_otel.correlate.runs import MIN_SUBAGENT_PROMPT, OpenRun, OpenRuns, WaitingCall
from lineage_otel.correlate.threads import Spawns, ThreadPlace
from lineage_otel.correlate.tool_records import link_to
from lineage_otel.correlate.transcript import Transcript
from lineage_otel.model.index import ModelCallEntry, tool_span_id
from lineage_otel.model.messages import Message, Request, Text
from lineage_otel.model.records import ExternalSpan, Link, Run, SessionSource, Span
from lineage_otel.util.interruptions import ignoring

Sampler = Callable[[str, ExternalSpan | None], bool | tuple[bool, str | None]]
"""Decides whether a run is sampled, given its trace ID and its parent span. It may add a trace state."""

_SOURCES: tuple[SessionSource, ...] = ("generated", "provider", "client", "app")
"""The sources of a session ID, from the lowest precedence to the highest."""
_TAGGED = re.compile(r"<([\w-]+)>.*</\1>", re.DOTALL)
_MAX_PROMPT = 32_768
_HERALD_WINDOW = 120 * 10**9


def named_session(request: Request, origin: Origin) -> tuple[str | None, SessionSource]:
    if origin.session_id or origin.client_session_id:
        return _named_by(origin)
    if request.session_id:
        return request.session_id, "client"
    if request.conversation_id and request.conversation_is_session:
        return request.conversation_id, "provider"
    return None, "generated"


def _named_by(origin: Origin) -> tuple[str | None, SessionSource]:
    if origin.session_id:
        return origin.session_id, "app"
    return origin.client_session_id, "client" if origin.client_session_id else "generated"


def prompt_of(origin: Origin, fresh: list[Message], thread: ThreadPlace | None = None) -> str | None:
    """What the user asked: as a hint has it, or else the last user message that is new in the request."""
    typed = (_typed_text(m) for m in reversed(fresh) if m.role == "user" and m.text)
    prompt = (
        thread.news.prompt if thread else (origin.hints.run and origin.hints.run.prompt) or next(typed, None)
    )
    return prompt and prompt[:_MAX_PROMPT]


class Placement:
    def __init__(self, runs: OpenRuns, sample: Sampler) -> None:
        self._runs = runs
        self._sampler = sample
        self._spawns = Spawns()
        self._heralds: deque[tuple[int, Run]] = deque(maxlen=200)
        # Not the global generator: an app that seeds it would get repeated IDs.
        self._random = random.Random()

    def new_id(self, digits: int = 16) -> str:
        return f"{self._random.getrandbits(4 * digits) or 1:0{digits}x}"

    def sample(self, trace_id: str, parent: ExternalSpan | None) -> tuple[bool, str | None]:
        """The sampling decision and the trace state for a span under ``parent``, or for a root."""
        decision = self._sampler(trace_id, parent)
        return decision if isinstance(decision, tuple) else (decision, parent.trace_state if parent else None)

    def join(self, issuer: ModelCallEntry, request: Request, origin: Origin) -> OpenRun | None:
        """Join an earlier interception's run.

        None if it is closed, or the request's tool or session differs.
        """
        run = issuer.run
        if origin.tool is not None and run.parent_span_id != origin.tool.span_id:
            return None
        is_subagent = (
            origin.hints.thread is not None and run.spawned is not None
        )  # It has its parent's session.
        if not is_subagent and _session(run, *named_session(request, origin))[0] != run.session_id:
            return None
        if origin.hints.run is not None and (held := self._runs.get(run.span_id)) and held.hint is not None:
            return None  # A framework has said that these are two runs.
        return self._runs.join(issuer, origin)

    def join_hinted(self, origin: Origin) -> OpenRun | None:
        """Join the run that the origin's hint names, if that has begun and is open."""
        hint = origin.hints.run
        return self._runs.hold(hint.head.span_id, origin) if hint and hint.head else None

    def start(
        self,
        transcript: Transcript,
        origin: Origin,
        previous: ModelCallEntry | None,
        fresh: list[Message],
        thread: ThreadPlace | None = None,
    ) -> tuple[OpenRun, list[Link]]:
        """A new run, and the links of its first interception."""
        request, links = transcript.request, []
        if previous is not None and (origin.tool is None or origin.tool.run_id != previous.run.span_id):
            links.append(link_to("follows", previous))
        call = known = thread.spawner(self._spawns, self._runs) if thread else None
        # A client that names its threads would have said so if this were a subagent.
        is_main = (
            thread is not None and thread.thread and not (origin.hints.thread and origin.hints.thread.spawn)
        )
        if call is None and origin.tool is None and not is_main and not origin.hints.purpose:
            told = thread and thread.news.prompt
            asked = [Message("user", [Text(told)])] if told else fresh
            call = self._spawner(previous.run) if previous else self._delegation(transcript, asked, origin)
        earlier = previous.run if previous else None
        if thread is not None and earlier is None and call is None:
            earlier = thread.last.run if thread.last else self._companion(thread.news, transcript, origin)
        head = self._head(origin, *named_session(request, origin), earlier, call)
        if thread is not None and thread.news.heralds and earlier is None:
            self._heralds.append((hash(thread.news.heralds), head))
        head.provider_conversation_id = request.conversation_id
        head.spawned = "observed" if known else head.spawned
        if (hint := origin.hints.thread) is not None:
            head.client, head.client_version = hint.client, hint.version
        if head.spawned and head.parent_span_id:
            links.append(Link("spawned_by", head.trace_id, head.parent_span_id, sampled=head.sampled))
        is_own_work = not (request.purpose or origin.hints.purpose)
        prompt = prompt_of(origin, fresh, thread) if is_own_work else prompt_of(origin, [])
        run = self._runs.start(head, prompt, origin)
        if request.purpose and thread is None and _awaits_reply(fresh):
            run.unclaimed_prompt = prompt_of(origin, fresh)
        return run, links

    def _companion(self, news: News, transcript: Transcript, origin: Origin) -> Run | None:
        """The run that shares its session with a first request, by a prompt that one of the two heralds."""
        if news.heralds:
            call = self._delegation(transcript, [Message("user", [Text(news.heralds)])], origin)
            runs = (run.head for run in self._runs.all() if run.record.prompt == news.heralds)
            begun = next((run for run in runs if run.session_id == origin.named_session), None)
            return call.issuer.run if call else begun
        session_id = named_session(transcript.request, origin)[0]
        for herald in reversed(self._heralds.copy()):
            prompt, run = herald
            named = None if run.session_source == "generated" else run.session_id
            is_recent = 0 <= origin.time - run.start < _HERALD_WINDOW
            if prompt == hash(news.prompt) and is_recent and named == session_id:
                with ignoring(ValueError):  # Another thread has taken it.
                    self._heralds.remove(herald)
                    return run
        return None

    def start_for_tool(self, origin: Origin) -> OpenRun:
        """The hinted run of a tool that comes before any of its requests."""
        head = self._head(origin, *_named_by(origin), None, None)
        return self._runs.start(head, prompt_of(origin, []), origin)

    def _head(
        self,
        origin: Origin,
        session_id: str | None,
        source: SessionSource,
        earlier: Run | None,
        call: WaitingCall | None,
    ) -> Run:
        """``earlier`` is the run whose conversation goes on. ``call`` is inferred to start this one."""
        span_id = self.new_id()
        head = Run(
            trace_id="",
            span_id=span_id,
            run_id=span_id,
            session_id=session_id or self.new_id(),
            session_source=source,
            conversation_id=self.new_id(),
            user=origin.user,
            agent=origin.agent,
            start=origin.time,
            untimed=origin.untimed,
        )
        # A hint has a run already if that was closed early, was paused, or is from before a fork.
        if earlier := (origin.hints.run and origin.hints.run.head) or earlier:
            _inherit(head, earlier, session_id)
        if (tool := origin.tool) is not None:
            _enter_trace(head, tool, tool.span_id)
            head.spawned, head.user = "observed", head.user or tool.user
            if source != "app" or session_id == tool.session_id:
                owner = self._runs.get(tool.run_id or "")
                head.session_id, head.conversation_id = tool.session_id, tool.conversation_id
                head.session_source = owner.head.session_source if owner else source
        elif call is not None:
            call.spawned = True
            outer = call.issuer.run
            _inherit(head, outer, None)
            _enter_trace(head, outer, tool_span_id(call.issuer.key(call.position)))
            head.spawned = "inferred"
        else:
            if (parent := origin.parent) is not None:
                _enter_trace(head, parent, parent.span_id)
            else:
                head.trace_id = self.new_id(32)
            head.sampled, head.trace_state = self.sample(head.trace_id, parent)
        return head

    def _spawner(self, run: Run) -> WaitingCall | None:
        """The tool call that started an inferred subagent's run, if that call still waits."""
        if run.spawned != "inferred":
            return None
        calls = (
            item for outer in self._runs.all() for item in list(outer.waiting.items()) if item[1].spawned
        )
        return next((call for key, call in calls if tool_span_id(key) == run.parent_span_id), None)

    def _delegation(self, transcript: Transcript, fresh: list[Message], origin: Origin) -> WaitingCall | None:
        """Infer the tool call that started a subagent: the only waiting call that contains its prompt."""
        # Coding agents put reminders ahead of the prompt, in the same message.
        prompts = [p.text.strip() for m in fresh if m.role == "user" for p in m.parts if type(p) is Text]
        if not prompts or len(prompt := prompts[-1]) < MIN_SUBAGENT_PROMPT:
            return None
        session_id, source = named_session(transcript.request, origin)
        found = [
            (call, text)
            for call, text in self._runs.calls_with(prompt)
            if source in ("generated", "provider") or call.issuer.run.session_id == session_id
        ]
        if len(found) != 1:
            return None
        [(call, text)], issuer = found, found[0][0].issuer
        same_agent = (transcript.system_digest, transcript.tools_digest) == (issuer.system, issuer.tools)
        if same_agent and transcript.tail.first_message_hash == issuer.first_message_hash:
            return None  # A second conversation with the same prompt.
        if any(run.span_id == issuer.run.span_id for run in origin.runs):
            return call
        # The request comes from outside the context of the call's run. It could be another user's prompt that
        # happens to occur in the call, so more evidence is needed.
        if same_agent:
            return call if not origin.caller and text.strip() == prompt else None
        return call if 2 * len(prompt) >= len(text) else None


def _enter_trace(head: Run, member: Span | ExternalSpan, parent_span_id: str) -> None:
    """Put a run in the trace that another span is in."""
    head.trace_id, head.parent_span_id, head.sampled = member.trace_id, parent_span_id, member.sampled
    head.trace_state, head.trace_flags = member.trace_state, member.trace_flags


def _awaits_reply(messages: list[Message]) -> bool:
    """Whether the last thing said was the user's or a tool's."""
    roles = (m.role for m in reversed(messages) if m.role != "system" and (m.text or m.role != "user"))
    return next(roles, "assistant") != "assistant"


def _typed_text(message: Message) -> str:
    """A prompt without the tagged blocks that coding agents put around it."""
    texts = [part.text for part in message.parts if type(part) is Text]
    return "\n".join([text for text in texts if not _TAGGED.fullmatch(text.strip())] or texts)


def _session(earlier: Run, session_id: str | None, source: SessionSource) -> tuple[str, SessionSource]:
    """The session ID and its source for a request that continues the ``earlier`` run's conversation.

    The earlier session is kept, unless the request names one from a source of equal or higher precedence.
    """
    if session_id and _SOURCES.index(source) >= _SOURCES.index(earlier.session_source):
        return session_id, source
    return earlier.session_id, earlier.session_source


def _inherit(head: Run, earlier: Run, session_id: str | None) -> None:
    head.session_id, head.session_source = _session(earlier, session_id, head.session_source)
    if head.session_id == earlier.session_id:
        head.conversation_id = earlier.conversation_id
        head.user = head.user or earlier.user
