"""What the interpreter can find wrong. None is a DeviceError, so the library cannot catch one."""


class Fault(AssertionError):
    pass


class OutOfBounds(Fault):
    pass


class Misaligned(Fault):
    pass


class UseAfterFree(Fault):
    pass


class UnwrittenRead(Fault):
    pass


class Race(Fault):
    pass


class Deadlock(Fault):
    pass


class Trap(Fault):
    pass


class UnknownInstruction(Fault):
    pass


class DriverMisuse(Fault):
    """A call or a launch that the real driver would refuse."""
