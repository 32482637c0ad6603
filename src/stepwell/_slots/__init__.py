"""Tables that are addressed by slot, as a ring buffer's arrays are. Every drop-in buffer is built on one."""
