from gate.service import Service

SERVICE = Service(13337, "serve-editor", "/tmp/.editor")
