"""org.varlink.service, which both sockets serve."""

from mosaic_schema.methods import Interface, Method
from mosaic_schema.wire import Id, Nothing, Reply, Request


class Info(Reply):
    vendor: str
    product: str
    version: str
    url: str
    interfaces: list[str]


class Describe(Request):
    interface: Id


class Description(Reply):
    description: str


class Service(Interface):
    """Introspection, as every Varlink service offers it."""

    interface = "org.varlink.service"

    get_info = Method(Nothing, Info, "anyone", "read", "Names the service and its interfaces.")
    get_interface_description = Method(
        Describe, Description, "anyone", "read", "Gives the text of one interface."
    )
