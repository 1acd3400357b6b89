"""From a network's depth bands to numbered objects. docs/objects.md has the method."""
