"""Text to a resolved, typed, frozen `Spec`."""
