"""The verbs. Each is part of a commit's content, and does no more than build ops."""

from intentlog.protocol.state.verbs.actors import Delegate, Deregister, EndDelegation, Register
from intentlog.protocol.state.verbs.branches import CreateBranch, DeleteBranch, Merge
from intentlog.protocol.state.verbs.entries import Retract, Supersede, WriteEntry
from intentlog.protocol.state.verbs.governing import (
    Configure,
    LiftMark,
    PlaceMark,
    ProposePolicy,
    RatifyPolicy,
    RetirePolicy,
)
from intentlog.protocol.state.verbs.proposals import Propose
from intentlog.protocol.state.verbs.writes import Discard, Promote, Write

AnyVerb = (
    Write
    | Promote
    | Discard
    | CreateBranch
    | DeleteBranch
    | Merge
    | WriteEntry
    | Supersede
    | Retract
    | Register
    | Deregister
    | Delegate
    | EndDelegation
    | ProposePolicy
    | RatifyPolicy
    | RetirePolicy
    | PlaceMark
    | LiftMark
    | Configure
    | Propose
)

__all__ = [
    "AnyVerb",
    "Configure",
    "CreateBranch",
    "Delegate",
    "DeleteBranch",
    "Deregister",
    "Discard",
    "EndDelegation",
    "LiftMark",
    "Merge",
    "PlaceMark",
    "Promote",
    "Propose",
    "ProposePolicy",
    "RatifyPolicy",
    "Register",
    "RetirePolicy",
    "Retract",
    "Supersede",
    "Write",
    "WriteEntry",
]
