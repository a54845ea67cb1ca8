"""Reads how a tool ended from the text of its result, where the text leaves no doubt.

Only the places where a tool or its framework reports an ending count: the first words, a header of a few
lines, the last lines, and the top level of an object. An error that the text merely mentions does not.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import msgspec

from lineage_otel.model.failure_objects import MAY_SAY, PAYLOADS, is_only_an_error, read_object
from lineage_otel.model.messages import Outcome
from lineage_otel.model.python_text import as_json
from lineage_otel.util.interruptions import reraise_interruption
from lineage_otel.util.recent import RecentCache

_EDGE = 600
"""How many characters at each end of a text are looked at."""
_TRACEBACK_REACH = 8000
_MAX_WRAPPERS = 3
_MAX_JSON = 1 << 18
_MAX_PYTHON = 1 << 14
_MAX_PYTHON_QUOTES = 400

_DENIED = re.compile(
    r"(?:Error: )?(?:"
    r"Tool execution was not approved|The tool call was denied|User rejected the tool call"
    r"|The user (?:doesn't want to (?:proceed with this tool use|take this action)|rejected permission)"
    r"|Permission to use \S+ (?:with .{1,300} )?(?:has been|was) denied"
    r"|Permission for this (?:action|tool use) was denied"
    r"|(?:Exec |exec |patch )?(?:command )?rejected by user|This tool call is rejected"
    r"|\w+ failed(?: for `.{1,300}`)?: CreateProcess \{ message: \"Rejected\("
    r"|Tool (?:execution|call)(?: \S+)? (?:was )?(?:denied|rejected)\b"
    r'|Tool "[^"\n]+" was canceled by the user|Tool execution for "[^"\n]+" denied by policy'
    r"|\[Operation Cancelled\] Reason: User)"
)
_INTERRUPTED = re.compile(
    r"\[Request interrupted by user|The tool call was interrupted"
    r"|Tool execution (?:was )?(?:aborted|interrupted)"
    r"|aborted by user.*$|Wall time: [\d.]+ seconds\naborted by user|\[Operation Cancelled\]"
    r"|Response was lost or interrupted|Operation interrupted or cancelled"
    r"|Tool call \S+ with id \S+ was cancelled"
)
_TIMED_OUT = re.compile(r"(?:Tool '[^'\n]+'|[Cc]ommand(?: '.+')?|Tool execution) timed out\b")
_FAILED = re.compile(
    r"[\s*_`\[(<❌⚠️]{0,6}(?:"
    r"(?i:(?:tool[ _]?|tool execution |execution |mcp |fatal |unexpected )?(?:error|exception))"
    r"(?: ?[(\[]?-?\d{3,5}[)\]]?)?[*_\])]{0,2}:"
    r"(?![*_ ]*(?i:none|null|false|no errors?|0|-?\d+\.\d+(?:e-?\d+)?%?)\.?[ \t]*(?:\n|$))"
    r"|tool_use_error>|error>|Traceback \(most recent call last\)|fatal: "
    r"|(?:[a-z_][\w.]*\.)?[A-Z]\w*(?:Error|Exception)(?:: |\(['\"])"
    r"|Error (?:executing|invoking|calling|running|while|when|during|occurred|parsing|in tool)\b"
    r"|(?:An|I encountered an) (?:unexpected )?error (?:has )?(?:occurred|while trying)\b"
    r"|Encountered (?:an )?(?:error|exception)\b|Execution error in \S+:|Code execution failed\b"
    r"|(?:Tool|Function)(?: call| execution| invocation)?(?: ['\"`]\S+['\"`])? failed\b"
    r"|Tool '?\S+ (?:not found|does not exist|has reached its usage limit)|Unknown tool(?: name)?[: ]"
    r"|Failed to (?:execute|call|run|invoke) (?:the )?(?:tool|function)\b|failed to parse function arguments"
    r"|apply_patch verification failed|exec_command failed\b|write_stdin failed\b"
    r"|unsupported call: |Invalid JSON input for tool)"
)
_HTTP_REASON = (
    r"(?:Bad Request|Unauthorized|Forbidden|Not Found|Method Not Allowed|Request Timeout|Conflict|Gone"
    r"|Unprocessable \w+|Too Many Requests|Internal Server Error|Bad Gateway|Service Unavailable"
    r"|Gateway Time-?out)"
)
_RAISED = re.compile(
    r"[\s*_`\[(<❌⚠️]{0,6}(?:"
    # What the tool was doing, and then the cause. Some such words name a topic instead.
    r"(?:Error|Exception) (?!(?:handling|reporting|logging|tracking|monitoring|correcting)\b(?! request| in:)"
    r"|(?:checking|processing|testing) (?:in|and)\b)(?:[a-z]+ing|occurred)\b.{0,300}:\s"
    r"|Failed to [a-z]+\b.{0,300}(?::\s|https?://|status code [45]\d\d)"
    # HTTP clients.
    r"|Error code: [45]\d\d(?: - |\s*\Z)|HTTP [Ee]rror:? [45]\d\d(?::|\s*\Z)"
    rf"|(?:HTTP [Ee]rror|Error|HTTP) [45]\d\d(?: -)? \(?{_HTTP_REASON}\)?(?:\.?\s*\Z|: | for url)"
    r"|[45]\d\d (?:Client|Server) Error: |(?:Client|Server) error '[45]\d\d "
    r"|Request failed with status code [45]\d\d"
    # Validation, the system, databases and compilers.
    r"|(?:(?:Input|Output) v|V)alidation error: |[1-9]\d* validation errors? for \S+(?:\n|\Z)"
    r"|(?:Errno|WinError) -?\d+\] |ERROR \d+ \(\w+\)(?: at line \d+)?: |error\[E\d+\]: "
    # Exceptions whose names do not say that they are.
    r"|(?:[a-z_]\w*\.)+(?:(?:errors?|exceptions?|exc)\.[A-Z]\w*|\w*(?:Timeout|TimeoutExpired))(?::|\)) "
    r"|(?<=\()(?:[a-z_]\w*\.)+\w*(?:Error|Exception)\) |[A-Z]\w*Error \[[A-Z_]+\]: "
    r"|(?:-{20,}\n)?\w+ +Traceback \(most recent call last\)\n"
    # Commands.
    r"|Command '.+' (?:returned non-zero exit status|died with) "
    r"|(?:/[\w/]*/|-)?(?:ba|da|z)?sh:(?: line \d+:| ?\d+:)? (?:command not found: "
    r"|\S+: (?:(?:command )?not found|No such file or directory|Permission denied)\s*\Z))"
)
"""The messages of exceptions, which a tool returned as its result."""
_RETRY_PROMPT = "\n\nFix the errors and try again."
_LOG_LINE = re.compile(
    r"^\W?(?:\d{4}[-/]\d\d[-/]\d\d|(?:(?:[A-Z][a-z]{2} +){1,2}\d\d? |[IWEF]\d{4} |\d\d/\w+/\d{4}[: ])?"
    r"\d\d:\d\d:\d\d|(?:INFO|DEBUG|WARN|WARNING|TRACE)\b)",
    re.M,
)
_EXIT = re.compile(
    r"^[\[(<]?(?:(?:the )?(?:process|command|script) (?:exited|finished|failed|completed)"
    r" with (?:exit )?(?:code|status)"
    r"|exit[ _]?(?:code|status)|return[ _]?code|exited with code)[:=>]? ?(-?\d{1,10})"
    r"(?:[.\])]|</returncode>|: .*| \(execution \w+\))?[ \r]*$",
    re.M | re.I,
)
_SCRIPT = re.compile(r"Script (completed|failed|terminated)\nWall time:? [\d.]+ seconds\nOutput:\n")
_SCRIPT_COMMAND = re.compile(r'"wall_time_seconds": ?[\d.e-]+,\s*"exit_code": ?(-?\d{1,10})')
_OUTPUT_HEADING = re.compile(r"^(?:output|stdout):", re.M | re.I)
_STREAM_NAME = re.compile(r"^\W*(?:stdout|stderr)\b", re.M | re.I)
_TRAILER = re.compile(r"(?:\n+(?:(?:Signal|Background PIDs|Process Group PGID): .*|</\w+>|\[[^\]\n]*\]))*\s*")
_LAST_EXCEPTION = re.compile(r"\n  .*\n[A-Za-z_][\w.]*(?:: .*)?\s*\Z")

_CLOSERS = {"{": "}", "[": "]", '"': '"'}
_VALUE_START = re.compile(r'[{"]|\[\s*\{')
_WRAPPER_START = re.compile(rf"""\"|\{{\s*["'](?:{"|".join(sorted(PAYLOADS))})["']""")
_RETURNED = (["result"], ["output"])
"""The members of the objects in which Gemini's clients put whatever a function returned."""
_OF_A_TEXT_BLOCK = frozenset({"type", "text", "annotations", "citations"})


class Reading(NamedTuple):
    outcome: Outcome
    typed: bool = False
    """It is MCP's ``isError`` flag, rather than a convention or a wording."""


_readings: RecentCache[int, tuple[Reading | None]] = RecentCache(1 << 19)
"""By the hash of a text. A result is read for its tool, and again for each request that has it."""


def read_outcome(text: str) -> Reading | None:
    """None if the text does not say."""
    if (known := _readings.get(hash(text))) is None:
        _readings.put(hash(text), known := (_read_text(text, _MAX_WRAPPERS),))
    return known[0]


def _read_text(text: str, depth: int) -> Reading | None:
    """``depth`` bounds how many JSON wrappers are looked through."""
    head = text[:_EDGE].lstrip()
    if _VALUE_START.match(head) and (value := _parsed(text, head)) is not None:
        return _read_value(value, depth)
    outcome = refusal_in(head) or _read_prose(text, head)
    return Reading(outcome) if outcome else None


def read_result(result: Any) -> Reading | None:
    """Read the result of a tool that a provider ran: a text, blocks of text or logs, or MCP's object."""
    if isinstance(result, dict):
        return _read_value(result, 0) if "isError" in result else None
    if isinstance(result, list):
        texts = [
            block.get("text") if _OF_A_TEXT_BLOCK.issuperset(block) else block.get("logs")
            for block in result
            if isinstance(block, dict)
        ]
        result = "\n".join([text for text in texts if isinstance(text, str)])
    return read_outcome(result) if result and isinstance(result, str) else None


def refusal_in(text: str) -> Outcome | None:
    """Whether a text is a framework's note that the tool was not allowed to run, or was stopped."""
    if _DENIED.match(text) and "this call was stopped while running" in text[:_EDGE]:
        return "interrupted"  # Claude Code adds this to the words of a refusal.
    return "denied" if _DENIED.match(text) else "interrupted" if _INTERRUPTED.match(text) else None


def _read_prose(text: str, head: str) -> Outcome | None:
    if _TIMED_OUT.match(head):
        return "timeout"
    if script := _SCRIPT.match(head):
        return _read_script(script[1], text)
    # An exit code is the last word on a command, whatever the command printed.
    if (code := _exit_code(text, head)) is not None:
        return "error" if code else "ok"
    if _FAILED.match(head):
        is_log = head.lstrip("[").startswith(("ERROR", "FATAL")) and _LOG_LINE.search(head)
        return None if is_log else "error"
    if _RAISED.match(head) and not _LOG_LINE.search(head):
        return "error"
    return "error" if text.endswith(_RETRY_PROMPT) or _ends_in_traceback(text, head) else None


def _read_script(ending: str, text: str) -> Outcome | None:
    """A script that calls tools. One that ran to its end has failed if it printed a command's failure."""
    if ending == "completed":
        codes = [int(code) for code in _SCRIPT_COMMAND.findall(text, 0, _MAX_JSON)]
        return "error" if any(codes) else "ok" if codes else None
    cause = text.rpartition("Script error:\n")[2][:_EDGE]
    return "interrupted" if ending == "terminated" else refusal_in(cause) or "error"


def _exit_code(text: str, head: str) -> int | None:
    """The code in the header above a command's output, or in a line below it."""
    tail = text[-_EDGE:]
    ends = (head + tail).lower()
    if "code" not in ends and "status" not in ends:
        return None
    heading = _OUTPUT_HEADING.search(head)
    found = _EXIT.search(head, 0, heading.start()) if heading else _EXIT.match(head)
    if found is None:
        found = next((m for m in _EXIT.finditer(tail) if _TRAILER.fullmatch(tail, m.end())), None)
        if found and "=" in found[0] and not (_STREAM_NAME.search(head) or _STREAM_NAME.search(tail)):
            return None  # It is a line of source code or of settings.
    return int(found[1]) if found else None


def _ends_in_traceback(text: str, head: str) -> bool:
    start = text.rfind("\nTraceback (most recent call last):\n", -_TRACEBACK_REACH)
    return start >= 0 and not _LOG_LINE.search(head) and _LAST_EXCEPTION.search(text[-_EDGE:]) is not None


def _parsed(text: str, head: str) -> Any:
    """The value, in JSON or as Python prints it. An empty object if it tells nothing, and None for prose."""
    if not text[-_EDGE:].rstrip().endswith(_CLOSERS[head[0]]):
        return None
    is_wrapper = _WRAPPER_START.match(head) or '"text"' in head or "'text'" in head
    if len(text) > _MAX_JSON or not (is_wrapper or MAY_SAY.search(text)):
        return {}
    if (value := _decoded(text)) is None and head.startswith(("{'", "[{'")):
        is_small = len(text) <= _MAX_PYTHON and text.count("'") <= _MAX_PYTHON_QUOTES
        return _decoded(as_json(text)) if is_small else {}
    return value


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        reraise_interruption(error)
        return None


def _read_value(value: Any, depth: int) -> Reading | None:
    if isinstance(value, str):
        return _read_text(value, depth - 1) if depth else None
    if isinstance(value, list):  # MCP's content, or an error in place of a list of things found.
        only = value[0] if len(value) == 1 and isinstance(value[0], dict) else {}
        return _read_value(only, depth) if only.get("type") == "text" or is_only_an_error(only) else None
    if not isinstance(value, dict):
        return None
    if isinstance(flag := value.get("isError"), bool):
        return Reading("error" if flag else "ok", typed=True)
    if outcome := read_object(value):
        error = value.get("error")
        return Reading((outcome == "error" and isinstance(error, str) and refusal_in(error)) or outcome)
    keys = [key for key, item in value.items() if item and key != "type"]
    if not depth or len(keys) != 1 or keys[0] not in PAYLOADS:
        return None
    inner = value[keys[0]]
    if isinstance(inner, str):
        return _read_value(inner, depth)
    # Under a name such as "data" is what the tool found, which may be a record of someone else's error.
    block = inner[0] if isinstance(inner, list) else inner
    is_mcp = isinstance(block, dict) and ("isError" in block or block.get("type") == "text")
    return _read_value(inner, depth - 1) if is_mcp or keys in _RETURNED else None
