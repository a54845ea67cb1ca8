"""Only the results that are new on a branch count, however the history around them has changed."""

import pytest

from tests.support.wiretap import Wiretap, asks, call, keys, parents, result, says, user

HI, DONE = user("Weather in Oslo?"), says("Done.")
A, B = asks(call("a", city="Oslo")), asks(call("b", city="Rome"))


@pytest.fixture
def tap():
    return Wiretap()


@pytest.mark.parametrize(
    "after",
    [[user("See the image")], [{"role": "system", "content": "Be brief"}], [says("OK"), user("Go on")]],
)
def test_results_count_whatever_follows_them_and_only_once(tap, after):
    first = tap.send([HI], A)
    history = [HI, A, result("a"), *after]
    second = tap.send(history, DONE)
    third = tap.send([*history, DONE, user("Thanks")], says("Welcome"))
    assert (parents(second), third.answers) == ([first.span_id], [])
    assert [link.span_id for link in third.linked("follows")] == [second.span_id]
    assert (third.session_id, third.kept_messages) == (first.session_id, len(history) + 1)


@pytest.mark.parametrize(
    ("history", "kept"),
    [
        ([HI, A, result("a", "[cleared]"), B, result("b")], 2),
        ([HI, B, result("b")], 1),
        ([B, result("b")], 0),
        ([user("Summary: Oslo is cold"), B, result("b")], 0),
        ([user("Summary: Oslo is cold"), result("b")], 0),
        ([HI, result("a"), result("b")], 1),
    ],
)
def test_an_edited_history_restarts_from_the_first_change(tap, history, kept):
    tap.send([HI], A)
    second = tap.send([HI, A, result("a")], B)
    third = tap.send(history, DONE)
    assert (keys(third), third.edited) == ([f"{second.span_id}.0"], True)
    assert (third.kept_messages, len(third.messages)) == (kept, len(history) - kept)
    assert len(tap.runs) == 1


@pytest.mark.parametrize(("old_result", "echo"), [("[cleared]", DONE), ("ok", says("Done (tidied)"))])
def test_an_edit_does_not_make_an_old_result_new(tap, old_result, echo):
    tap.send([HI], A)
    second = tap.send([HI, A, result("a")], DONE)
    third = tap.send([HI, A, result("a", old_result), echo, user("More")], says("No"))
    assert (third.answers, third.previous_span_id) == ([], second.span_id)


def test_a_changed_system_prompt_keeps_the_chain_and_is_recorded_again(tap):
    def system(text):
        return {"role": "system", "content": text}

    tap.send([system("9:00"), HI], A)
    second = tap.send([system("9:00"), HI, A, result("a")], B)
    third = tap.send([system("9:01"), HI, A, result("a"), B, result("b")], DONE)
    assert (second.system, third.system[0].text, third.kept_messages) == (None, "9:01", 4)


def test_every_attempt_links_and_the_tool_counts_once(tap):
    first = tap.send([HI], A)
    attempts = [tap.send([HI, A, result("a")], reply) for reply in (None, None, DONE)]
    assert [parents(attempt) for attempt in attempts] == [[first.span_id]] * 3
    retried = [[link.span_id for link in attempt.linked("retry_of")] for attempt in attempts]
    assert retried == [[], [attempts[0].span_id], [attempts[1].span_id]]
    [tool], [run] = tap.tools, tap.runs
    assert {attempt.linked("consumed")[0].span_id for attempt in attempts} == {tool.span_id}
    assert run.error is None


def test_an_equal_prompt_is_a_retry_only_from_the_same_caller(tap):
    failed = tap.send([HI], caller=1)
    stranger, retry, later = (tap.send([HI], DONE, caller=caller) for caller in (2, 1, 1))
    assert [len(step.linked("retry_of")) for step in (stranger, retry, later)] == [0, 1, 0]
    assert retry.run_id == failed.run_id != stranger.run_id


def test_two_branches_answer_one_call(tap):
    first = tap.send([HI], A)
    left, right = (tap.send([HI, A, result("a", text)], DONE) for text in ("cold", "warm"))
    assert parents(left) == parents(right) == [first.span_id]
    assert (len(tap.tools), right.linked("retry_of"), right.session_id) == (1, [], first.session_id)
    assert right.trace_id != first.trace_id


@pytest.mark.parametrize(
    "history", [[HI, A, B, result("a"), result("b")], [HI, A, result("a"), B, result("b")]]
)
def test_results_from_two_parents(tap, history):
    one, other = tap.send([HI], A), tap.send([HI], B)
    step = tap.send(history, DONE)
    assert parents(step) == [one.span_id, other.span_id]
    assert [link.call_ids for link in step.linked("parent")] == [["a"], ["b"]]


def test_a_result_that_comes_turns_later(tap):
    both = asks(call("a", city="Oslo"), call("b", city="Rome"))
    first = tap.send([HI], both)
    tap.send([HI, both, result("a")], DONE)
    late = tap.send([HI, both, result("a"), DONE, result("b")], says("Rome too"))
    assert keys(late) == [f"{first.span_id}.1"]
    assert [run.pending for run in tap.runs] == [["b"], []]


def test_an_unknown_history_lists_only_its_last_results_as_unmatched(tap):
    step = tap.send([HI, A, result("a"), B, result("b")], DONE)
    assert [(answer.id, answer.call_key) for answer in step.answers] == [("b", None)]


def test_a_window_that_hides_a_repeated_call_is_not_taken_for_a_branch(tap):
    def poll(number):
        return asks(call(f"call_{number}", "poll"))

    previous = tap.send([HI], poll(0))
    for number in range(5):
        step = tap.send([HI, poll(number), result(f"call_{number}", f"{number}%")], poll(number + 1))
        assert parents(step) == [previous.span_id]
        previous = step


def test_a_prompt_found_in_one_waiting_call_is_a_subagent(tap):
    task = "Find the weather in Oslo"
    reply = asks(call("a", "delegate", task=f"Please: {task}"))
    first = tap.send([HI], reply)
    inner = tap.send([{"role": "system", "content": "You research."}, user(task)], says("Cold"))
    tap.send([HI, reply, result("a", "Cold")], DONE)
    [tool], (subagent, _) = tap.tools, tap.runs
    assert (subagent.parent_span_id, subagent.spawned) == (tool.span_id, "inferred")
    assert [link.span_id for link in inner.linked("spawned_by")] == [tool.span_id]
    assert (inner.trace_id, inner.session_id) == (first.trace_id, first.session_id)


def test_another_user_who_types_words_from_a_waiting_call_is_no_subagent(tap):
    first = tap.send([HI], asks(call("a", "search", query="reset my password")), caller=1)
    assert tap.send([user("reset my password")], DONE, caller=2).session_id != first.session_id


def test_a_prompt_in_two_calls_or_the_agent_s_own_is_no_subagent(tap):
    task = "Find the weather in Oslo"
    tap.send([HI], asks(call("a", "delegate", task=task), call("b", "delegate", task=task)))
    tap.send([user("Search for penguins")], asks(call("c", "search", query="Search for penguins")))
    for prompt in (task, "Search for penguins"):
        assert tap.send([user(prompt)], DONE).linked("spawned_by") == []


def test_a_prefilled_reply_is_known_in_its_echo(tap):
    first = tap.send([HI, says("It is")], says(" cold."))
    second = tap.send([HI, says("It is cold."), user("And Rome?")], DONE)
    assert (second.previous_span_id, second.session_id, second.edited) == (
        first.span_id,
        first.session_id,
        False,
    )


def test_an_inferred_subagent_stays_under_its_call_for_later_turns(tap):
    task = "Find the weather in Oslo"
    tap.send([HI], asks(call("a", "delegate", task=task)))
    prompt = user([{"type": "text", "text": text} for text in ("<reminder>Be brief</reminder>", task)])
    turns = [tap.send([prompt], says("Cold")), tap.send([prompt, says("Cold"), user("Sure?")], says("Yes"))]
    runs = {run.span_id: run for run in tap.runs}
    [tool] = tap.tools
    assert [runs[turn.run_id].parent_span_id for turn in turns] == [tool.span_id] * 2
    assert runs[turns[0].run_id].prompt == task


def test_an_unseen_call_is_not_taken_for_the_equal_one_before_it(tap):
    seen, unseen = "call_Zk3v9Qw1LmX7pB2c", "call_h7Tq2Wd8RnY4sK1e"
    first = tap.send([HI], asks(call(seen, "poll")))
    history = [HI, asks(call(seen, "poll")), result(seen), asks(call(unseen, "poll")), result(unseen)]
    assert keys(tap.send(history, DONE)) == [f"{first.span_id}.0", None]


def test_a_reply_is_known_without_its_inline_thinking(tap):
    first = tap.send([HI], says("<think>Hm.</think>\nCold."))
    second = tap.send([HI, says("Cold."), user("Sure?")], DONE)
    assert (second.previous_span_id, second.kept_messages, second.edited) == (first.span_id, 1, False)


def test_in_a_named_session_a_short_reply_is_known_after_a_changed_prompt(tap):
    first = tap.send([user("Context. Oslo?")], says("Cold."), session_id="s")
    second = tap.send([user("Oslo?"), says("Cold."), user("Context. Rome?")], DONE, session_id="s")
    assert second.previous_span_id == first.span_id


def test_a_call_that_no_longer_waits_starts_no_subagent(tap):
    answered, left = "Find the weather in Oslo", "Find the weather in Rome"
    reply = asks(call("a", "delegate", task=answered), call("b", "delegate", task=left))
    tap.send([HI], reply)
    tap.send([HI, reply, result("a")], DONE)
    for task in (answered, left):
        assert tap.send([{"role": "system", "content": "You research."}, user(task)], DONE).links == []
    assert tap.correlator.runs._texts == {}


def test_conversations_with_the_same_tools_share_one_decoded_list(tap):
    def tools_of(prompt, name):
        tools = [{"type": "function", "function": {"name": name}}]
        answer = {"choices": [{"message": DONE, "finish_reason": "stop"}]}
        found = tap.post("chat/completions", {"messages": [user(prompt)], "tools": tools}, answer).tools
        assert found == tools
        return found

    assert tools_of("One", "f") is tools_of("Two", "f") is not tools_of("Three", "g")
