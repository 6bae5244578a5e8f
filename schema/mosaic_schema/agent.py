"""The interface that agents call. A method with a `tool` name is also offered to models."""

from mosaic_schema import (
    activity,
    decisions,
    finding,
    git,
    hooks,
    mail,
    reports,
    requirements,
    runs,
    tasks,
)
from mosaic_schema.methods import Interface, Method
from mosaic_schema.wire import Done, Nothing


class Agent(Interface):
    """What a run may ask of the bus. The daemon stamps business, role and run on every call."""

    interface = "io.mosaicbus.Agent"

    who_am_i = Method(
        Nothing,
        runs.Identity,
        "run",
        "read",
        "Your role, your teammates' roles, and the actions and reports that your role allows.",
        tool="whoami",
    )
    claim = Method(Nothing, Done, "run", "idempotent", "Takes the run's role back, if it is free.")
    release = Method(
        runs.Release, Done, "holder", "write", "Gives up the role, and all authority with it."
    )

    send = Method(
        mail.Send,
        mail.Sent,
        "holder",
        "keyed",
        "Mails a role or the human. It wakes them, so send no thanks and no bare confirmations.",
        tool="send_mail",
    )
    inbox = Method(
        mail.Fetch,
        mail.Messages,
        "holder",
        "idempotent",
        "Your role's unacknowledged mail, oldest first. A wait ends at new mail.",
        tool="read_mail",
    )
    ack = Method(
        mail.Ack,
        Done,
        "holder",
        "idempotent",
        "Acknowledges mail that you have dealt with. Until then it stays in the inbox, and "
        "passes to the role's next holder.",
        tool="ack_mail",
    )
    thread = Method(
        mail.ReadThread, mail.Messages, "holder", "read", "Your role's part of a mail thread."
    )
    search_mail = Method(
        finding.Search,
        finding.Hits,
        "holder",
        "read",
        "Searches all mail that your role ever sent or received, newest first. Use it to recall "
        "what an earlier holder of your role was told.",
        tool="search_mail",
    )

    act = Method(
        decisions.Act,
        decisions.Allowed,
        "holder",
        "write",
        "Call this before an action with an outside effect, such as deploying or spending, and go "
        "ahead only if it succeeds. After DecisionRequired, wait for the outcome by mail, then "
        "call again with the decision's id.",
        tool="request_action",
    )
    ask = Method(
        decisions.Ask,
        decisions.Decision,
        "holder",
        "write",
        "Asks the human, or an arbiter, to choose between options when the choice is not yours "
        "to make. The answer arrives by mail. It authorises no action.",
        tool="ask_question",
    )
    decide = Method(
        decisions.Decide,
        decisions.Decision,
        "holder",
        "write",
        "Records a choice that was yours to make and that others may later ask about. Routine "
        "choices need no record.",
        tool="record_decision",
    )
    outcome = Method(
        decisions.AwaitOutcome,
        decisions.Decision,
        "holder",
        "idempotent",
        "Shows a decision that you raised or must answer, and can wait for its outcome.",
        tool="get_decision",
    )
    open_decisions = Method(
        decisions.ListDecisions,
        decisions.Decisions,
        "holder",
        "read",
        "The open decisions that your role raised or must answer.",
    )
    resolve = Method(
        decisions.Resolve,
        decisions.Decision,
        "holder",
        "write",
        "For arbiters: answers a decision that was routed to your role.",
        tool="resolve_decision",
    )
    withdraw = Method(
        decisions.Withdraw,
        decisions.Decision,
        "holder",
        "write",
        "Closes an open decision of yours that no longer needs an answer.",
        tool="withdraw_decision",
    )

    read_requirements = Method(
        requirements.ReadRequirements,
        requirements.Requirements,
        "holder",
        "read",
        "The human's own words for the requirement `ref`. Without `ref`, a list.",
        tool="read_requirement",
    )
    create_task = Method(
        tasks.CreateTask,
        tasks.Task,
        "holder",
        "keyed",
        "Creates a task that one role can finish and a reviewer can check. It must cite a "
        "requirement. The assignee gets it as mail.",
        tool="create_task",
    )
    list_tasks = Method(
        tasks.ListTasks,
        tasks.Tasks,
        "holder",
        "read",
        "Lists the project's tasks, the newest first, each with its state.",
        tool="list_tasks",
    )
    get_task = Method(
        tasks.GetTask,
        tasks.Task,
        "holder",
        "read",
        "One task in full, with its reviews, the bus's test results and the latest comments.",
        tool="get_task",
    )
    update_task = Method(
        tasks.UpdateTask,
        tasks.Task,
        "holder",
        "write",
        "Edits, assigns, reassigns, schedules, rescopes or reprioritises a task. Give only what "
        "changes. If it answers DecisionRequired, repeat the same call with the decision's id "
        "once that is approved.",
        tool="update_task",
    )
    move_task = Method(
        tasks.MoveTask,
        tasks.Task,
        "holder",
        "write",
        "Marks your task blocked, which tells the delivery arbiter, or starts it (in-progress). "
        "With the authority, it cancels a task, or unblocks or reopens one (todo).",
        tool="move_task",
    )
    comment_on_task = Method(
        tasks.CommentOnTask,
        tasks.Task,
        "holder",
        "write",
        "Leaves a note on a task for whoever reads it later. It tells nobody: for that, send mail.",
        tool="comment_on_task",
    )
    request_review = Method(
        tasks.RequestReview,
        tasks.Task,
        "holder",
        "write",
        "Hands your task in. Commit and push first. The bus tests the candidate, has it reviewed "
        "and lands it, and you hear only if it comes back. After any change, ask again.",
        tool="request_review",
    )
    give_verdict = Method(
        tasks.GiveVerdict,
        tasks.Task,
        "holder",
        "write",
        "Approves the candidate under review, or asks for changes. It counts for that candidate "
        "only, and never for your own work.",
        tool="give_verdict",
    )
    reserve = Method(
        tasks.Reserve,
        tasks.Reservations,
        "holder",
        "idempotent",
        "Reserves files before you change them, so that no other role edits them meanwhile. "
        "Reserve narrowly. Answers with everyone's reservations, also for an empty list.",
        tool="reserve_files",
    )
    unreserve = Method(
        tasks.Unreserve,
        tasks.Reservations,
        "holder",
        "write",
        "Releases files that you have finished with. The end of your run releases them too.",
        tool="release_files",
    )
    list_reservations = Method(
        Nothing, tasks.Reservations, "holder", "read", "Who has reserved what in the project."
    )

    connect_git = Method(
        git.ConnectGit,
        git.GitConnected,
        "holder",
        "upgrade",
        "For git's remote helper. After the reply, send one byte: the connection then speaks "
        "git's own protocol to the project's mirror. For a push, one byte comes first, with a "
        "socket on which the gate asks for content of Git LFS.",
    )
    read_large_file = Method(
        git.ReadLargeFile,
        Done,
        "holder",
        "upgrade",
        "For git-lfs's transfer agent. After the reply, send one byte: the content then follows.",
    )

    check_tool = Method(
        hooks.ToolCall,
        Done,
        "run",
        "write",
        "For hooks: refuses a tool call that needs an approval, or spends the one that matches.",
    )
    nudge = Method(
        hooks.Nudge,
        hooks.Nudged,
        "holder",
        "idempotent",
        "For hooks: mail that this run has not had, as text for its model. After a failed turn, "
        "a wait ends when that turn is to be given again.",
    )
    signal = Method(
        activity.Signal, Done, "run", "idempotent", "For hooks: what the run is doing now."
    )
    fail_turn = Method(
        activity.Failure,
        Done,
        "holder",
        "idempotent",
        "For hooks: an error of the model's API has ended the turn.",
    )
    holdings = Method(
        Nothing,
        activity.Holdings,
        "holder",
        "read",
        "The role's tasks, reviews, open decisions and branch.",
    )

    propose_policy_change = Method(
        reports.PolicyProposal,
        reports.Receipt,
        "holder",
        "write",
        "Proposes changing a rule that is wrong, unclear or missing. It is only recorded: no "
        "policy changes, and no approval is implied.",
        tool="vsm_propose_policy_change",
    )
    report_audit_finding = Method(
        reports.AuditFinding,
        reports.Receipt,
        "holder",
        "write",
        "For an independent auditor: records something you observed that breaks a rule or an "
        "invariant. A blocking or critical finding needs evidence.",
        tool="vsm_report_audit_finding",
    )
    report_uncertainty = Method(
        reports.UncertaintySignal,
        reports.Receipt,
        "holder",
        "write",
        "Records that you went ahead on a guess, with the alternatives and what is at stake. "
        "Nobody is asked to answer, so carry on afterwards.",
        tool="vsm_report_uncertainty",
    )
