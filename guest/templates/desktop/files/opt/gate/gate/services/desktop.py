from gate.service import Service

# websockify takes this Origin alone, which no page in the sandbox's own browser can have.
SERVICE = Service(
    6901,
    "serve-desktop",
    6902,
    headers={"origin": "gate://admitted"},
    front_page="/vnc.html?autoconnect=true&reconnect=true&resize=scale",
)
