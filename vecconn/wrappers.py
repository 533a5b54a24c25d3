"""Vector wrappers that are right in all three auto-reset modes, final observations included."""

from vecconn.vector.wrappers import FrameStack, NormalizeObservation, NormalizeReward

__all__ = ["FrameStack", "NormalizeObservation", "NormalizeReward"]
