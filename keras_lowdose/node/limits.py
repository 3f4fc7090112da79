"""The node's defaults, what it allows its peers, and how long it waits for them."""

DEFAULT_PORT = 11112
DEFAULT_AE_TITLE = "LOWDOSE"
DEFAULT_BIND = "127.0.0.1"
DEFAULT_QUIET_SECONDS = 10.0
DEFAULT_SPOOL_GB = 20.0

MAX_ASSOCIATIONS = 16
MAX_CONNECTIONS = 64
"""With those that have not asked for an association yet, or are being told to try later."""
MAX_PDU_BYTES = 2**20
MAX_OBJECT_BYTES = 2 * 2**30
IDLE_SECONDS = 60.0
CONNECT_SECONDS = 10.0
SLOWEST_BYTES_A_SECOND = 2**18
"""The PACS gets time for each object at this rate, on top of the idle time."""

LOOK_SECONDS = 0.1
"""How often an idle thread looks into the spool."""
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0
MAX_REFUSALS = 8
"""A PACS in trouble also blames the data, so a series is offered for two minutes all the same."""
MAX_INTERRUPTIONS = 25
"""A series at which the process has died this often is what kills it."""
REMEMBER_DAYS = 90
HOLD_DAYS = 7
"""How long the slices that the thickness filter leaves out wait for one that it takes."""
HOLD_AT_LEAST_SECONDS = 3600.0
"""After that they give way to a new image that would find the spool full."""
