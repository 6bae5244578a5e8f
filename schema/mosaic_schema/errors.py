"""Every named refusal. The class name is the wire name, and the docstring its description."""

TYPE_CHECKING = False  # Importing `typing` would cost the hook a fifth of its time.
if TYPE_CHECKING:
    from typing import Any, ClassVar


class Refusal(Exception):
    """The bus did not do what was asked. The message says why, and what to do next."""

    exit_status: "ClassVar[int]" = 1
    #: The Varlink declaration of each detail that travels beside the message.
    fields: "ClassVar[tuple[str, ...]]" = ()

    def __init__(self, message: str, **details: "Any") -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        #: What the daemon records beside the name: the action, its class and target, the layer.
        self.about: dict[str, str] = {}

    @property
    def name(self) -> str:
        return type(self).__name__


class StandardRefusal(Refusal):
    """A refusal that org.varlink.service declares."""


class InterfaceNotFound(StandardRefusal):
    """This socket does not serve that interface."""

    fields = ("interface: string",)


class MethodNotFound(StandardRefusal):
    """The interface has no such method."""

    fields = ("method: string",)


class InvalidParameter(StandardRefusal):
    """A parameter is unknown, missing or of the wrong type."""

    fields = ("parameter: string",)


class ExpectedMore(StandardRefusal):
    """The method is a stream, and the call did not set `more`."""


class MalformedCall(Refusal):
    """The frame is not a Varlink call in UTF-8 JSON."""


class FrameTooLarge(Refusal):
    """The frame is over 1 MiB. The daemon closes the connection."""


class TextTooLong(Refusal):
    """A text is over 256 KiB, a requirement over 64 KiB, or a message's copies over 2 MiB."""


class ListTooLong(Refusal):
    """A list has over 1,000 items, or more than its own limit."""


class TooManyConnections(Refusal):
    """The run already has 64 connections. The daemon closes this one."""


class RateLimited(Refusal):
    """The run has used up its writes or its bytes for now."""


class TooCostly(Refusal):
    """The answer could not be worked out within its deadline. Nothing was stored."""


class TooManyDecisions(Refusal):
    """The role already has 500 open decisions."""


class NotARun(Refusal):
    """The caller does not descend from a live run."""


class NotTheOperator(Refusal):
    """The caller is another user, is or was part of a run, or cannot be inspected."""


class SignatureRequired(Refusal):
    """The human can do this only with a passkey."""


class SignatureRefused(Refusal):
    """The signature or the enrolment link is wrong, used or expired."""


class NotTheHolder(Refusal):
    """The run released its role, or lost it."""


class RoleHeld(Refusal):
    """Another run holds the role."""


class RoleNotHeld(Refusal):
    """No run holds the role."""


class UnknownName(Refusal):
    """No role, business, project or action has that name. The message lists those that exist."""


class NotFound(Refusal):
    """Nothing that the caller may see has that id."""


class AmbiguousId(Refusal):
    """More than one id starts with that prefix."""


class NotPermitted(Refusal):
    """The thing belongs to another role."""


class KeyReused(Refusal):
    """The idempotency key was already used for another payload."""


class DecisionRefusal(Refusal):
    """A refusal that concerns one decision."""

    fields = ("decision: string",)


class DecisionRequired(DecisionRefusal):
    """The action needs an approval: its decision is open, or approved and not cited."""

    exit_status = 3


class DecisionDenied(DecisionRefusal):
    """The decision was answered, and the answer was no."""


class DecisionExpired(DecisionRefusal):
    """Nobody answered the decision in the time that its raiser set."""


class DecisionWithdrawn(DecisionRefusal):
    """The decision was withdrawn or superseded."""


class DecisionClosed(DecisionRefusal):
    """The decision is no longer open."""


class ApprovalSpent(DecisionRefusal):
    """The approval was already used."""


class ApprovalLapsed(DecisionRefusal):
    """The approval was not used in time."""


class ApprovalMismatch(DecisionRefusal):
    """The decision is for another role, action or target."""


class RunAlone(Refusal):
    """The command needs an approval, which cannot be bound to it as it is written."""


class StaleTask(Refusal):
    """The task has changed since the caller read it. The refusal carries it as it is now."""

    fields = ("task: object",)


class WrongTaskState(Refusal):
    """The task is not in a state that allows this."""


class WrongCandidate(Refusal):
    """The candidate cannot be offered, or a verdict is for another than the one under review."""


class ReviewRequired(Refusal):
    """The task's latest candidate has not been approved."""


class TrackerRefused(Refusal):
    """The tracker refuses, is too old, or is not set up. Repeating the call cannot help."""


class TrackerUnavailable(Refusal):
    """The tracker does not answer, so the change was not accepted."""


class TrackerPending(Refusal):
    """A change to a task was cut short. The daemon finishes it, so do not repeat it."""


class PathReserved(Refusal):
    """Another role has reserved the path."""

    fields = ("role: string",)


class ReportingDenied(Refusal):
    """The role has no grant for this kind of report."""


class InvalidConfiguration(Refusal):
    """A configuration file is missing or wrong. The message names the file, field and fix."""

    fields = ("file: ?string", "reason: ?string")


class RemoteUnavailable(Refusal):
    """The project's git remote is missing, down or slow, or lets nobody in."""


class ForgeRefused(Refusal):
    """The forge's API does not take the token, or does not let it do what the bus needs."""


class SigningFailed(Refusal):
    """The operator's git signs commits, and its key cannot sign unattended."""


class GitFailed(Refusal):
    """Git could not work on a repository of this machine."""


class LargeFilesRefused(Refusal):
    """Content of Git LFS is missing or damaged, or cannot be moved to or from the remote."""


class LaunchRefused(Refusal):
    """The run cannot be started as asked."""


class StoreRefused(Refusal):
    """A database is in use, aliased, altered or from a newer version."""


class DiskFull(Refusal):
    """The disk is full. Nothing was stored."""


class OutcomeUnknown(Refusal):
    """The write may or may not have been stored."""


class InternalError(Refusal):
    """A defect in Mosaic Bus. Nothing was stored."""


class LocalRefusal(Refusal):
    """A refusal that arises in the caller's own process, and never crosses the wire."""


class Usage(LocalRefusal):
    """The command line is wrong."""

    exit_status = 2


class DaemonUnreachable(LocalRefusal):
    """Nothing answers on the socket. The call was not made."""

    exit_status = 4


class OtherVersion(LocalRefusal):
    """The daemon is of another version than the caller, as it is after an upgrade."""


def declared(base: type[Refusal] = Refusal) -> list[type[Refusal]]:
    """The concrete refusals under `base`, without any subclass that a program has made."""
    kinds = [kind for kind in base.__subclasses__() if kind.__module__ == __name__]
    return [leaf for kind in kinds for leaf in declared(kind)] if kinds else [base]


def from_wire(error: str, parameters: "dict[str, Any]") -> Refusal:
    """The exception for an error reply. A name from a newer daemon is still a `Refusal`."""
    name = error.rpartition(".")[2]
    kind = next((kind for kind in declared() if kind.__name__ == name), Refusal)
    details = dict(parameters)
    return kind(details.pop("message", error), **details)
