from jaxlin.inference import summary  # noqa: F401
