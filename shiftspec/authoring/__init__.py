"""Help with writing a spec: a first draft, a worked example, and an editor's server."""
