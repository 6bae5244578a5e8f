"""The sizes and rates that one caller may not exceed."""

FRAME_BYTES = 1024 * 1024
TEXT_BYTES = 256 * 1024
#: A requirement goes whole into each assignment and each review, so a model must have room for it.
REQUIREMENT_BYTES = 64 * 1024
LIST_ITEMS = 1000
CONNECTIONS_PER_RUN = 64
OPEN_DECISIONS_PER_ROLE = 500
WRITES_PER_SECOND = 200
BURST_SECONDS = 10
#: What one call may store, all copies of a message to `all` together.
STORED_BYTES = 2 * 1024 * 1024
REVIEW_ROUNDS = 200
SEARCH_TERMS = 32
#: For an agent's search, listing or comparison of globs, and for a read of the operator's.
WORK_SECONDS, OPERATOR_SECONDS = 5, 100
WAIT_SECONDS = 7 * 24 * 3600

# A listing ends with the row that takes it past PAGE_BYTES. Escapes can swell that row sixfold,
# so clients accept more than the daemon does.
PAGE_BYTES = 512 * 1024
REPLY_BYTES = 32 * 1024 * 1024

REFS_PER_PUSH = 100
COMMITS_PER_CANDIDATE = 1000
GIT_CONNECTIONS_PER_RUN = 8
DIFF_BYTES = 4 * 1024 * 1024
