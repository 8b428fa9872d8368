"""What is known of sandbox engines: their releases, advisories and fuzzing."""
