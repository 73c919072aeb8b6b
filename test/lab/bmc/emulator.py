"""sushy-tools' emulator with its fake driver, and a way for the lab to decide each system's power."""
import json
import os
import sys

import bcrypt
import flask
from sushy_tools.emulator import main
from sushy_tools.emulator.resources.systems.fakedriver import FakeDriver

directory, username, password = sys.argv[1:4]
del sys.argv[1:4]

users = os.path.join(directory, "htpasswd")
with open(users, "w") as file:
    # Every request is checked against it, so it has the lowest cost.
    file.write(f"{username}:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}\n")
main.app.config.update(
    SUSHY_EMULATOR_AUTH_FILE=users, SUSHY_EMULATOR_STATE_DIR=directory, SUSHY_EMULATOR_FAKE_SYSTEMS=[]
)


@main.app.put("/lab/systems")
def put_system():
    main.app.systems._update({"nics": [], **flask.request.json})
    return "", 204


update = FakeDriver._update


def hand_over_resets(driver, system, **changes):
    """The driver would apply a reset at some later read. The lab must stop the guests first, so it applies it."""
    if changes.get("pending_power"):
        os.write(1, (json.dumps({"uuid": system["uuid"], **changes["pending_power"]}) + "\n").encode())
    else:
        update(driver, system, **changes)


FakeDriver._update = hand_over_resets
sys.exit(main.main())
