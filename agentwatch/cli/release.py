"""`release keygen`, `release publish`, `release renew`, and `provisioner init`, which does the first two as well."""

import shlex
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from agentwatch import errors, limits
from agentwatch.cli import inputs
from agentwatch.cli.call import Call
from agentwatch.provisioner.places import Places, places
from agentwatch.release import keyfile, source
from agentwatch.release import publish as publishing
from agentwatch.release.publish import Signer
from agentwatch.release.shelf import Shelf
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.manifests import Manifest
from agentwatch.wire.releases import CHANNELS, sha256_of

_WHY_APART = "Whoever has it can run code on every machine, and the provisioner never needs it."


def keygen(call: Call) -> None:
    path, predecessor = call.args.key, call.args.succeeds
    key = keyfile.create(path, keyfile.read(predecessor) if predecessor else None)
    lines = [f"Made the release key {key.public} in {path}.", f"Keep it off the server. {_WHY_APART}"]
    if predecessor:
        renewal = f"agentwatch release renew --key {shlex.quote(str(path))}"
        lines.append(f"To hand over, run this with the flags that you publish with: {renewal} --handover")
        lines.append(f"Once the provisioner serves the result, destroy {predecessor}.")
    call.console.show({"key": key.public, "file": str(path)}, lines)


def publish(call: Call) -> None:
    args, (shelf, url, signer) = call.args, _setting(call)
    built = source.build(args.source)
    manifest = publishing.publish(shelf, built, args.channel, signer, with_wheels=not args.no_wheels, spare=args.wheels)
    record, lines = _report(shelf, manifest, url)
    call.console.show(record, [f"Published {manifest.version} in {shelf.folder}.", *lines, *_last_words(call, signer)])


def renew(call: Call) -> None:
    shelf, url, signer = _setting(call)
    renewed = publishing.renew(shelf, signer, is_handover=call.args.handover)
    for channel in CHANNELS.keys() - {manifest.channel for manifest in renewed}:
        call.console.note(f"{shelf.folder} has no {channel} channel. If machines follow one, publish it again.")
    reports = [_report(shelf, manifest, url) for manifest in renewed]
    lines = [*(line for _, lines in reports for line in lines), *_last_words(call, signer)]
    call.console.show({"releases": [record for record, _ in reports]}, lines)


def init(call: Call) -> None:
    from agentwatch.cli.operating import operator
    from agentwatch.provisioner import logins, settings
    from agentwatch.provisioner.storage.opening import open_database
    from agentwatch.web import passwords

    args = call.args
    where = places(args.data, args.database)
    shelf = Shelf(where.releases)
    keyfile.keep_apart(args.key, where.folder)
    if shelf.manifests():
        raise errors.PublishFailed(
            f"{where.folder} has releases already.",
            "For a new one, run agentwatch release publish --key FILE; "
            "for a new address, agentwatch provisioner serve --url URL",
        )
    is_given = args.password_file is not None
    password = inputs.read_secret(args.password_file) if is_given else passwords.new()
    hashed = passwords.hashed(password)
    with closing(open_database(where.database)) as database:
        key = keyfile.read(args.key) if args.key.exists() else keyfile.create(args.key)
        signer, built = Signer(key, call.clock(), limits.MANIFEST_LIFE), source.build(None)
        stable, _ = (
            publishing.publish(shelf, built, channel, signer, with_wheels=not args.no_wheels, spare=args.wheels)
            for channel in CHANNELS
        )
        with database.writing() as db:  # Last: a password that is set has to be printed.
            settings.set_url(db, args.url, operator(call))
            is_made = not is_given and logins.password_hash(db) is None
            if is_given or is_made:
                logins.set_password(db, hashed, operator(call))
    record, lines = _report(shelf, stable, args.url)
    url = urlsplit(args.url)
    listen = f" --listen {url.netloc}" if url.scheme == "http" and url.port else ""  # Loopback, so with no proxy.
    lines = [
        f"Published {stable.version} on both channels.",
        *lines,
        f"The release key, {key.public}, is in {args.key}.",
        f"Move it to another computer, with a copy of {shelf.folder}, and publish from there. {_WHY_APART}",
        f"Start the provisioner: agentwatch provisioner serve{listen}",
        f"Its dashboard is at {args.url}/" + (f" with this password, shown only now: {password}" if is_made else ""),
        "Then, on each machine:",
        f"  curl -fsSL {args.url} -o install-agentwatch.sh",
        "  bash install-agentwatch.sh --mailbox",
    ]
    record |= {"url": args.url, "key_file": str(args.key), "password": password if is_made else None}
    call.console.show(record, lines)


def _setting(call: Call) -> tuple[Shelf, str | None, Signer]:
    args = call.args
    where = places(args.data, args.database)
    if not (args.out or where.folder.is_dir()):
        raise errors.PublishFailed(
            f"No provisioner keeps its data in {where.folder}, so no machine would get this release.",
            "Away from the server, add --out DIR and copy that folder there. On the server, check --data.",
        )
    folder: Path = args.out or where.releases
    keyfile.keep_apart(args.key, args.out or where.folder)
    signer = Signer(keyfile.read(args.key), call.clock(), args.expires_in)
    return Shelf(folder), args.url or (None if args.out else _provisioners_url(where)), signer


def _last_words(call: Call, signer: Signer) -> list[str]:
    copy = [f"Now copy {call.args.out} to the folder releases in the server's data folder."] if call.args.out else []
    return [f"Release key: {signer.key.public}", *copy]


def _provisioners_url(where: Places) -> str | None:
    from agentwatch.provisioner import settings  # Only here, so that --out needs no server package.
    from agentwatch.provisioner.storage.opening import open_database

    with closing(open_database(where.database)) as database, database.reading() as db:
        return settings.url(db)


def _report(shelf: Shelf, manifest: Manifest, url: str | None) -> tuple[Json, list[str]]:
    installer = shelf.installer(manifest.channel, url) if url else None
    sha256 = sha256_of(installer) if installer else None
    expires_at = rfc3339(manifest.expires_at)
    record: Json = {"version": manifest.version, "channel": manifest.channel, "sequence": manifest.sequence}
    record |= {"expires_at": expires_at, "key": manifest.key, "installer_sha256": sha256}
    lines = [
        f"The {manifest.channel} channel has {manifest.version}, signed until {expires_at}.",
        f"SHA-256 of the installer at {url}/{manifest.channel}: {sha256}"
        if sha256
        else "Add --url to see the installer's SHA-256, which depends on the provisioner's address.",
    ]
    return record, lines
