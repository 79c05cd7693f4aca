"""The directml back end: ctypes over Direct3D 12 and the DirectML that comes with Windows."""
