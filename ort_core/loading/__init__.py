"""From a model file to a graph, and back to protobuf."""
