"""What the operating system says of the machine and its processes, and files that appear whole."""
