"""The QNN C API, through ctypes."""
