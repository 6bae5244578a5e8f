"""The interface that the operator's tools call."""

from mosaic_schema import (
    activity,
    briefs,
    decisions,
    egress,
    evidence,
    finding,
    git,
    mail,
    measures,
    passkeys,
    reports,
    requirements,
    runs,
    standing,
    tasks,
    timeline,
)
from mosaic_schema.methods import Interface, Method
from mosaic_schema.wire import Done, Nothing, Scoped


class Operator(Interface):
    """What the human may ask of the bus. No process of a run is admitted."""

    interface = "io.mosaicbus.Operator"

    status = Method(runs.AskStatus, runs.TeamStatus, "operator", "read", "Who holds each role.")
    reload = Method(
        Nothing, runs.Reloaded, "operator", "idempotent", "Applies edited configuration files."
    )
    plan = Method(
        runs.Prepare, runs.LaunchPlan, "operator", "read", "How a run of the role is to be set up."
    )
    launch = Method(
        runs.Launch,
        runs.Launched,
        "operator",
        "write",
        "Records a run and claims its role. The calling process becomes its supervisor.",
    )
    check_in = Method(
        Nothing,
        runs.CheckedIn,
        "supervisor",
        "read",
        "The caller's run, and whether it is to be paused or stopped.",
    )
    finish = Method(
        runs.Finish, Done, "supervisor", "write", "Ends the caller's run with its exit code."
    )
    next_turn = Method(
        activity.AwaitTurn,
        activity.NextTurn,
        "supervisor",
        "idempotent",
        "Begins a headless run's next turn, and starts its task. It can wait until one is due.",
    )
    finish_turn = Method(
        activity.FinishTurn,
        Done,
        "supervisor",
        "idempotent",
        "A turn has ended well. Acknowledges the mail that it was given.",
    )
    record_conversation = Method(
        activity.Conversation,
        Done,
        "supervisor",
        "idempotent",
        "Names the conversation of the turn in progress, which its task is to resume.",
    )
    record_turn = Method(
        activity.Turn, Done, "supervisor", "idempotent", "Records the tokens that a turn used."
    )
    account = Method(
        egress.Account,
        egress.Budget,
        "supervisor",
        "idempotent",
        "Records requests to the model, and reserves room under the caps for the next.",
    )
    permits = Method(
        Nothing, egress.Permits, "supervisor", "read", "The hosts that the run may reach now."
    )
    refuse_host = Method(
        egress.RefuseHost,
        egress.HostRefused,
        "supervisor",
        "idempotent",
        "Records that the proxy refused a host, and asks the human once.",
    )
    start = Method(
        runs.Start,
        Done,
        "operator",
        "write",
        "Has the daemon launch a role, as it was last time. It replies once a run holds the role.",
    )
    stop = Method(runs.Halt, runs.Halted, "operator", "write", "Tells supervisors to end runs.")
    pause = Method(runs.Pause, Done, "operator", "write", "Freezes a run, or lets it go on.")
    revoke = Method(
        runs.Revoke,
        runs.Revoked,
        "operator",
        "write",
        "Takes a role from its holder and stops the run, citing a decision made for the purpose.",
    )

    send = Method(
        mail.Instruct,
        mail.Instructed,
        "operator",
        "keyed",
        "Mails a role as `human`. A line that opens with a name such as `REQ-1:` is a requirement.",
    )
    inbox = Method(
        mail.Look,
        mail.Messages,
        "operator",
        "read",
        "The unacknowledged mail of the human, or of a role. Marks nothing.",
    )
    ack = Method(
        mail.Ack, mail.Acknowledged, "operator", "idempotent", "Acknowledges the human's mail."
    )
    ack_up_to = Method(
        mail.AckUpTo,
        mail.Acknowledged,
        "operator",
        "idempotent",
        "Acknowledges a thread of the human's, or all their mail that asks nothing.",
    )
    thread = Method(mail.OpenThread, mail.Thread, "operator", "read", "A page of a mail thread.")
    needs_you = Method(
        briefs.AskList,
        briefs.Listing,
        "operator",
        "read",
        "Everything that waits for the human, most urgent first.",
    )
    stuck = Method(
        briefs.AskList, briefs.Listing, "operator", "read", "What is not moving, and why."
    )
    plain_mail = Method(
        briefs.AskList,
        briefs.Listing,
        "operator",
        "read",
        "The human's unacknowledged mail that asks nothing, newest first.",
    )

    open_decisions = Method(
        decisions.ListDecisions, decisions.Decisions, "operator", "read", "Every open decision."
    )
    open = Method(
        decisions.Open,
        decisions.Opened,
        "operator",
        "idempotent",
        "A decision with its related mail. Marks it seen.",
    )
    resolve = Method(
        decisions.Resolve, decisions.Decision, "operator", "write", "Answers any open decision."
    )
    answer = Method(
        decisions.AnswerInWords,
        decisions.Decision,
        "operator",
        "write",
        "Answers an agent's question with text, in place of an option.",
    )

    grant_standing = Method(
        standing.GrantStanding,
        standing.Standing,
        "operator",
        "write",
        "Approves an action on a pattern of targets, for a number of uses and a time.",
    )
    list_standing = Method(
        Scoped, standing.Standings, "operator", "read", "The standing approvals in force."
    )
    withdraw_standing = Method(
        decisions.Withdraw, standing.Standing, "operator", "write", "Ends a standing approval."
    )

    draft = Method(
        passkeys.Draft, passkeys.Drafted, "operator", "read", "A call, as a statement to sign."
    )
    signed = Method(
        passkeys.Signed,
        Done,
        "operator",
        "write",
        "Checks a statement's signature, makes its call, and records both together.",
    )
    find_signed = Method(
        passkeys.FindSigned,
        passkeys.SignedOutcome,
        "operator",
        "read",
        "Whether a signed call whose reply was lost has been made.",
    )
    list_passkeys = Method(
        Nothing, passkeys.Passkeys, "operator", "read", "The passkeys, and what requires one."
    )
    invite = Method(
        passkeys.Invite, Done, "operator", "write", "Lets a token enrol one passkey, for a while."
    )
    check_invitation = Method(
        passkeys.Invite, Done, "operator", "read", "Refuses a token that could not enrol a passkey."
    )
    enrol = Method(passkeys.Enrol, passkeys.Passkey, "operator", "write", "Enrols a passkey.")
    remove_passkey = Method(passkeys.RemovePasskey, Done, "operator", "write", "Removes one.")
    relax = Method(
        passkeys.Relax,
        Done,
        "operator",
        "write",
        "Confirms that an action which has left `decisions.requireSignature` needs none.",
    )

    list_hosts = Method(
        Scoped, egress.ApprovedHosts, "operator", "read", "The hosts that were approved for roles."
    )
    withdraw_host = Method(
        egress.WithdrawHost, Done, "operator", "write", "Takes an approved host from a role."
    )

    add_requirement = Method(
        requirements.AddRequirement,
        requirements.RequirementChanged,
        "operator",
        "write",
        "Stores the human's words under a name, and tells the delivery arbiter.",
    )
    amend_requirement = Method(
        requirements.AmendRequirement,
        requirements.RequirementChanged,
        "operator",
        "write",
        "Gives a requirement a new text, and tells whoever works on it.",
    )
    drop_requirement = Method(
        requirements.DropRequirement,
        requirements.RequirementChanged,
        "operator",
        "write",
        "Withdraws a requirement, and cancels its open tasks.",
    )
    read_requirements = Method(
        requirements.ReadRequirementsIn,
        requirements.Requirements,
        "operator",
        "read",
        "The requirements, or one with its earlier texts.",
    )

    create_task = Method(tasks.CreateTaskIn, tasks.Task, "operator", "keyed", "Creates a task.")
    list_tasks = Method(tasks.ListTasksIn, tasks.Tasks, "operator", "read", "A project's board.")
    get_task = Method(tasks.GetTaskIn, tasks.Task, "operator", "read", "One task in full.")
    update_task = Method(tasks.UpdateTaskIn, tasks.Task, "operator", "write", "Changes a task.")
    move_task = Method(
        tasks.MoveTaskIn,
        tasks.Task,
        "operator",
        "write",
        "Closes, cancels or reopens a task. With a reason, a close needs no review or landing.",
    )
    comment_on_task = Method(
        tasks.CommentOnTaskIn, tasks.Task, "operator", "write", "Comments on a task."
    )
    give_verdict = Method(
        tasks.GiveVerdictIn, tasks.Task, "operator", "write", "Reviews a task's candidate."
    )
    retry_task = Method(
        tasks.GetTaskIn, tasks.Task, "operator", "write", "Tries a task's candidate again."
    )
    undo_task = Method(tasks.UndoTask, tasks.Task, "operator", "write", "Lands a task's revert.")
    diff = Method(
        git.ReadDiff, git.Diff, "operator", "read", "The change of a task, a push or a landing."
    )
    list_reservations = Method(
        Scoped, tasks.Reservations, "operator", "read", "The files that runs have reserved."
    )

    reports = Method(
        reports.Replay, reports.Replayed, "operator", "read", "Stored reports, in sequence."
    )
    log = Method(
        timeline.ReadLog, timeline.Events, "operator", "read", "A page of both stores' events."
    )
    show = Method(finding.Show, finding.Story, "operator", "read", "The story of one thing.")
    search = Method(finding.Search, finding.Hits, "operator", "read", "Searches all text.")
    measure = Method(
        measures.Measure, measures.Measures, "operator", "read", "The human's input, and delays."
    )
    brief = Method(
        briefs.AskBrief, briefs.Brief, "operator", "read", "What needs you, has landed or is stuck."
    )
    usage = Method(
        egress.ReadUsage,
        egress.Usage,
        "operator",
        "read",
        "Tokens and money by role, task and day.",
    )
    follow = Method(
        timeline.ReadLog,
        timeline.Events,
        "operator",
        "stream",
        "Like Log, and then each new event. A subscriber that stops reading is disconnected.",
    )

    checkpoint = Method(
        Nothing, evidence.Checkpointed, "operator", "read", "The present end of both chains."
    )
    backup = Method(
        evidence.Backup,
        evidence.Copied,
        "operator",
        "stream",
        "Copies the stores and the team's repositories into a folder.",
    )
    adopt_reports = Method(
        Nothing,
        evidence.Adopted,
        "operator",
        "idempotent",
        "Vouches for the rows that another program has appended to the report store.",
    )
