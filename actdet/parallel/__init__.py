"""Features for several videos at once: in threads, on several GPUs, or on a Ray cluster."""
