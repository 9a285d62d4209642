from .ports import free_port as free_port
from .server import Server as Server
from .stack import LocalStack as LocalStack
