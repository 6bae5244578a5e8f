"""Follows a bash script, without running it, to the simple commands it would run.

The walk visits every branch, both sides of `&&` and `||`, and a loop's body twice, so it finds
whatever might run. On the way it puts in the values of variables that the script itself sets, takes
off wrappers such as `sudo`, and reads the text given to `eval` or to another shell as a script too.
A value that only the running shell would know is marked as unknown. Parsing and walking share one
budget of processor time, and a script that overruns it is `Unreadable`.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tree_sitter import Node

from mosaic_broker.commands.parsing import Budget, Unreadable, parse
from mosaic_broker.commands.programs import mentioned
from mosaic_broker.commands.words import (
    GIT_OUTPUT,
    Call,
    c_string,
    digest,
    known,
    names,
    read_options,
    unescape,
    unknown,
)
from mosaic_broker.commands.wrappers import RUNNERS, SHELL_VALUED, SHELLS, WRAPPERS

_DEPTH = 48
_VALUE_LENGTH = 512 * 1024
_VARIABLE = re.compile(r"\$(?:(\w+|@)|\{(\w+|@)\})")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_BRACE_EXPANSION = re.compile(r"\{[^{},]*,[^{}]*\}")
_HEREDOC_PART = re.compile(r"\\.|`[^`]*`|\$\(|\$\w+|\$\{\w+\}", re.DOTALL)
_SUBSTITUTIONS = names("command_substitution process_substitution")
_REDIRECTS = names("file_redirect heredoc_redirect herestring_redirect")
_BRANCHES = names("case_item elif_clause else_clause")
_ASSIGNERS = names("read mapfile readarray getopts")


@dataclass
class _Scope:
    """What a subshell copies."""

    variables: dict[str, str]
    stdin: str | None = None
    positional: list[str] | None = None
    #: Words and input that the grammar hangs on a statement, by the command they belong to.
    trailing: dict[int, tuple[list[str], str | None]] = field(default_factory=dict)

    def fork(self) -> "_Scope":
        return replace(self, variables=dict(self.variables))

    def value(self, name: str) -> str:
        if self.positional is not None and name.isdigit() and int(name) > 0:
            return "".join(self.positional[int(name) - 1 : int(name)])
        return self.variables.get(name, unknown(name))

    def forget_changes(self, before: dict[str, str]) -> None:
        """After commands that may not have run, a variable could have either of its values."""
        for name, value in before.items():
            if self.variables[name] != value:
                self.variables[name] = unknown(name)


def calls_in(script: str) -> list[Call]:
    """In the order they would run. Raises Unreadable."""
    walk = _Walk(Budget())
    scope = _Scope({"HOME": "~", "PWD": "."})
    walk.script(script, scope)
    # A harness may keep its shell, and call the function later by a name that says nothing.
    for name, (body, source) in list(walk.functions.items()):
        if name not in walk.called:
            walk.within(body, source, scope.fork())
    return walk.calls


class _Walk:
    """Collects the calls. `_VISITS`, at the end of the file, names the method for each node."""

    def __init__(self, budget: Budget) -> None:
        self.calls: list[Call] = []
        self.functions: dict[str, tuple[Node, bytes]] = {}
        self.called: set[str] = set()
        self._budget = budget
        self._source = b""
        self._depth = 0

    def script(self, text: str, scope: _Scope) -> None:
        self.within(*parse(text, self._budget), scope)

    def within(self, node: Node, source: bytes, scope: _Scope) -> None:
        outer, self._source = self._source, source
        self._visit(node, scope)
        self._source = outer

    def _text(self, node: Node) -> str:
        return self._between(node.start_byte, node.end_byte)

    def _between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def _visit(self, node: Node, scope: _Scope) -> None:
        self._budget.check()
        self._depth += 1
        if self._depth > _DEPTH:
            raise Unreadable
        _VISITS.get(node.type, _Walk._sequence)(self, node, scope)
        self._depth -= 1

    def _sequence(self, node: Node, scope: _Scope) -> None:
        children = node.children
        for child, following in zip(children, [*children[1:], None], strict=False):
            if child.is_named:
                in_background = following is not None and following.type == "&"
                self._visit(child, scope.fork() if in_background else scope)

    def _subshell(self, node: Node, scope: _Scope) -> None:
        self._sequence(node, scope.fork())

    def _conditional(self, node: Node, scope: _Scope) -> None:
        before = dict(scope.variables)
        for child in node.named_children:
            if child.type in _BRANCHES:
                scope.forget_changes(before)
                before = dict(scope.variables)
            self._visit(child, scope)
        scope.forget_changes(before)

    def _loop(self, node: Node, scope: _Scope) -> None:
        if variable := node.child_by_field_name("variable"):
            scope.variables[self._text(variable)] = unknown(self._text(variable))
        # The second round sees what the first one changed.
        for _ in range(2):
            self._conditional(node, scope)

    def _list(self, node: Node, scope: _Scope) -> None:
        # A chain nests to the left, and its length must not count as depth.
        links = []
        while node.type == "list":
            first, *rest = (child for child in node.children if child.type != "comment")
            links.append((rest[0].type, rest[-1]))
            node = first
        self._visit(node, scope)
        before = dict(scope.variables)
        for operator, right in reversed(links):
            if operator == "||":
                if not re.match(r"(exit|return)\b", self._text(right)):
                    scope.forget_changes(before)
                before = dict(scope.variables)
            self._visit(right, scope)
        scope.forget_changes(before)

    def _pipeline(self, node: Node, scope: _Scope) -> None:
        fed = scope.stdin
        for stage in node.named_children:
            before = len(self.calls)
            self._visit(stage, replace(scope.fork(), stdin=fed))
            fed = self._output(before)

    def _output(self, before: int) -> str:
        """What the calls made since `before` print, where that is plain to see."""
        if len(self.calls) == before + 1:
            call = self.calls[-1]
            if call.program in ("echo", "printf"):
                words = [w for w in call.arguments if w not in ("-e", "-n", "%s", "%s\\n")]
                return " ".join(words).replace("\\n", "\n")
            if call.program == "cat" and not call.arguments and call.stdin is not None:
                return call.stdin
        return unknown(digest(repr([call.arguments for call in self.calls[before:]])))

    def _function(self, node: Node, scope: _Scope) -> None:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name and body:
            self.functions[self._text(name)] = (body, self._source)

    def _assignment(self, node: Node, scope: _Scope) -> None:
        name, value = self._assigned(node, scope)
        scope.variables[name] = value

    def _assigned(self, node: Node, scope: _Scope) -> tuple[str, str]:
        name = self._text(node.children[0])
        right = node.child_by_field_name("value")
        value = self._word(right, scope) if right else ""
        return name, value if node.children[1].type == "=" else unknown(name)

    def _redirected(self, node: Node, scope: _Scope) -> None:
        body = node.child_by_field_name("body")
        redirects = [child for child in node.named_children if child.type in _REDIRECTS]
        words, fed = self._redirections(redirects, scope)
        before = len(self.calls)
        if body:
            last = body
            while last.type in ("list", "pipeline", "negated_command"):
                last = last.named_children[-1]
            scope.trailing[last.id] = (words, fed)
            outer = scope.stdin
            if last.type != "command" and fed is not None:
                scope.stdin = fed
            self._visit(body, scope)
            scope.stdin = outer
        # The grammar puts the rest of a heredoc's first line inside the heredoc.
        for redirect in redirects:
            if right := redirect.child_by_field_name("right"):
                variables = dict(scope.variables)
                self._visit(right, scope)
                scope.forget_changes(variables)
            for child in redirect.named_children:
                if child.type == "pipeline" and child != right:
                    output = self._output(max(before, len(self.calls) - 1))
                    self._visit(child, replace(scope.fork(), stdin=output))

    def _redirections(self, redirects: list[Node], scope: _Scope) -> tuple[list[str], str | None]:
        words: list[str] = []
        fed = None
        for node in redirects:
            if node.type == "herestring_redirect":
                fed = self._word(node.named_children[-1], scope)
            elif node.type == "file_redirect":
                parts = node.children_by_field_name("destination")
                values = [self._word(part, scope) for part in parts]
                words += values[1:]
                if node.children[0].type == "<":
                    fed = unknown(digest(self._text(node)))
            else:
                for part in node.children_by_field_name("argument"):
                    words += self._fields(part, scope)
                inner = node.children_by_field_name("redirect")
                words += self._redirections(inner, scope)[0]
                fed = self._heredoc(node, scope)
        return words, fed

    def _heredoc(self, node: Node, scope: _Scope) -> str:
        parts = {child.type: self._text(child) for child in node.children}
        body = parts.get("heredoc_body", "")
        if re.search(r"""['"\\]""", parts["heredoc_start"]):
            return body
        # The grammar misses backticks here, and substitutions that follow an indent.
        pieces, at = [], 0
        while match := _HEREDOC_PART.search(body, at):
            self._budget.check()
            pieces.append(body[at : match.start()])
            text, at = match[0], match.end()
            if text == "$(":
                at = self._substitution_end(body, match.start())
                text = body[match.start() : at]
            if text.startswith("\\"):
                pieces.append(unescape(text, quoted=True))
            elif variable := _VARIABLE.fullmatch(text):
                pieces.append(scope.value(variable[1] or variable[2]))
            else:
                self.script(f": {text}", scope.fork())
                self.calls.pop()  # The `:` itself.
                pieces.append(unknown(digest(text)))
        return "".join(pieces) + body[at:]

    def _substitution_end(self, text: str, start: int) -> int:
        end = start
        while end := text.find(")", end) + 1:
            try:
                parse(f": {text[start:end]}", self._budget)
            except Unreadable:
                self._budget.check()
            else:
                return end
        raise Unreadable

    def _substitution(self, node: Node, scope: _Scope) -> None:
        text = self._text(node)
        if text.startswith("`") and "\\`" in text:
            self.script(unescape(text[1:-1], quoted=True), scope.fork())
        else:
            self._subshell(node, scope)

    def _word(self, node: Node, scope: _Scope) -> str:
        self._budget.check()
        text, kind = self._text(node), node.type
        if kind in ("word", "number") or not node.is_named:
            return unescape(text, quoted=False)
        if kind == "raw_string":
            return text[1:-1]
        if kind == "ansi_c_string":
            return c_string(text[2:-1])
        if kind == "string":
            pieces, at = [], node.start_byte + 1
            for child in node.named_children:
                if child.type != "string_content":
                    # The grammar counts leading blanks as part of an expansion.
                    raw = self._source[child.start_byte : child.end_byte]
                    start = child.end_byte - len(raw.lstrip())
                    pieces.append(unescape(self._between(at, start), quoted=True))
                    pieces.append(self._word(child, scope))
                    at = child.end_byte
            pieces.append(unescape(self._between(at, node.end_byte - 1), quoted=True))
            return _joined(pieces)
        if kind in ("concatenation", "command_name"):
            word = _joined([self._word(child, scope) for child in node.children])
            braces = any(self._text(child) == "{" for child in node.children)
            return word + unknown("braces") if braces and _BRACE_EXPANSION.search(word) else word
        if variable := _VARIABLE.fullmatch(text.lstrip()):
            return scope.value(variable[1] or variable[2])
        before = len(self.calls)
        self._visit(node, scope)
        if kind in _SUBSTITUTIONS:
            output = self._output(before)
            if known(output):
                return output.rstrip("\n")
            if len(self.calls) > before and self.calls[before].program == "git":
                return unknown(f"{GIT_OUTPUT}-{digest(text)}")
        # `$(which git)` still says which program it is.
        return unknown(f"{next(iter(mentioned(text)), 'output')}-{digest(text)}")

    def _fields(self, node: Node, scope: _Scope) -> list[str]:
        if node.type == "command_name":
            node = node.children[0]
        if scope.positional is not None and self._text(node) in ('"$@"', "$@"):
            return scope.positional
        word = self._word(node, scope)
        splits = node.type in ("simple_expansion", "expansion", "command_substitution")
        return word.split() if splits else [word]

    def _command(self, node: Node, scope: _Scope) -> None:
        words: list[str] = []
        assigned = {}
        redirects = []
        for child in node.named_children:
            if child.type == "variable_assignment":
                name, value = self._assigned(child, scope)
                assigned[name] = value
            elif child.type in _REDIRECTS:
                redirects.append(child)
            elif child.type != "comment":
                words += self._fields(child, scope)
        more, fed = self._redirections(redirects, scope)
        trailing, outer = scope.trailing.pop(node.id, ([], None))
        fed = next((text for text in (fed, outer, scope.stdin) if text is not None), None)
        self._run(words + more + trailing, assigned, fed, scope)

    def _run(
        self, words: list[str], assigned: dict[str, str], fed: str | None, scope: _Scope
    ) -> None:
        if words and words[0] in self.functions:
            self.called.add(words[0])
            outer, scope.positional = scope.positional, words[1:]
            self.within(*self.functions[words[0]], scope)
            scope.positional = outer
            return
        words = self._unwrapped(words, assigned)
        if not words:
            return
        program, *arguments = words
        if program == "eval":
            self.script(" ".join(arguments), scope)
            return
        if program == "trap" and arguments:
            self.script(arguments[0], scope.fork())
        if program in SHELLS:
            options = read_options(arguments, SHELL_VALUED, stop=True)
            inner = replace(scope.fork(), stdin=None, positional=options.operands[2:])
            inner.variables |= assigned
            if options.has("-c") and options.operands:
                self.script(options.operands[0], replace(inner, stdin=fed))
                return
            if fed and not options.has("-n") and (options.has("-s") or not options.operands):
                self.script(fed, inner)
                return
        if program in _ASSIGNERS:
            scope.variables |= {name: unknown(name) for name in arguments}
        if program == "shift":
            scope.positional = None
        self.calls.append(Call(program, arguments, fed))

    def _unwrapped(self, words: list[str], assigned: dict[str, str]) -> list[str]:
        """The program that really runs, and its arguments. Empty if none does.

        Variables that a wrapper such as `env` sets are added to `assigned`.
        """
        while words:
            self._budget.check()
            program = os.path.basename(words[0]).partition("@")[0]  # As in `npx vercel@latest`.
            if not known(program):
                program = next(iter(mentioned(program.lower())), program)
            runner = RUNNERS.get((program, "".join(words[1:2])))
            wrapper = runner or WRAPPERS.get(program)
            if wrapper is None:
                return [program, *words[1:]]
            valued = names(f"{wrapper.valued} {wrapper.script}")
            rest = words[2:] if runner else words[1:]
            if marks := [at for at, word in enumerate(rest) if word in wrapper.marks.split()]:
                words = rest[marks[0] + 1 :]
                continue
            options = read_options(rest, valued, stop=not wrapper.anywhere)
            if options.has(*wrapper.inert.split()):
                return []
            words = options.operands[wrapper.skip :]
            if (script := options.last(*wrapper.script.split())) is not None:
                words = ["sh", "-c", script if wrapper.anywhere else " ".join([script, *words])]
            while words and (match := _ASSIGNMENT.fullmatch(words[0])):
                assigned[match[1]] = match[2]
                words = words[1:]
            if program == "xargs" and words:
                slot = options.last("-I") or ("{}" if options.has("-i", "--replace") else None)
                item = unknown("input")
                words = [word.replace(slot, item) for word in words] if slot else [*words, item]
        return []


def _joined(pieces: list[str]) -> str:
    # `a=$a$a`, repeated, doubles each time.
    if sum(map(len, pieces)) > _VALUE_LENGTH:
        raise Unreadable
    return "".join(pieces)


_VISITS: dict[str, Callable[[_Walk, Node, _Scope], None]] = {
    "c_style_for_statement": _Walk._loop,
    "case_statement": _Walk._conditional,
    "command": _Walk._command,
    "command_substitution": _Walk._substitution,
    "for_statement": _Walk._loop,
    "function_definition": _Walk._function,
    "if_statement": _Walk._conditional,
    "list": _Walk._list,
    "pipeline": _Walk._pipeline,
    "process_substitution": _Walk._substitution,
    "redirected_statement": _Walk._redirected,
    "subshell": _Walk._subshell,
    "variable_assignment": _Walk._assignment,
    "while_statement": _Walk._loop,
}
