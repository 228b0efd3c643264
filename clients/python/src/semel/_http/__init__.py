"""The rules of the HTTP edge that do not depend on how a server hands over its requests."""
