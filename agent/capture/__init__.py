"""The parts of a session. They run inside the profiled process."""
