#!/usr/bin/env bash
# Installs agentwatch for this user. It needs Python 3.10 or later and no root, and writes only under $HOME,
# or under $AGENTWATCH_HOME if that is set.
# Run again, it updates, repairs or changes the channel. It keeps keys, links and mail.
{ # These braces make a download that was cut short a syntax error, so that none of it runs.
[ -n "${BASH_VERSION:-}" ] || { echo "Run this with bash: bash install-agentwatch.sh --mailbox" >&2; exit 2; }
set -euo pipefail

# The provisioner fills in these three when it serves this file.
PROVISIONER=
RELEASE_KEY=
UNSTABLE=${UNSTABLE:-0}

# Checking a signature takes the cryptography package. This pins the list of hashes that it is checked against.
REQUIREMENTS_SHA256=b749996ec58424ddca65d106f1bc4e5c2bea20f67efb864293f8af4b1e62d633

usage="Usage: bash install-agentwatch.sh ROLE [--provisioner URL] [--release-key KEY]
       bash install-agentwatch.sh --uninstall
Name this machine's role:
  --mailbox          it runs agents and no daemon, and may be frozen at any time
  --gateway          it is a tunnel machine: its agents run in tmux, and a gateway runs beside them
Options:
  --provisioner URL  where releases come from, if that is not filled in
  --release-key KEY  trust this public key (64 hex digits, from the operator), in place of a pinned one
  --uninstall        remove the program and its hooks, and keep keys, links and mail
  UNSTABLE=1         in the environment: follow the unstable channel
  AGENTWATCH_HOME=D  in the environment: use the folder D in place of the home folder"
fail() { printf '%s\n' "$2" >&2; exit "$1"; }

role='' new_key=''
while [ $# -gt 0 ]; do
  case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
    --mailbox | --gateway | --uninstall) role=${1#--} ;;
    --provisioner) [ -n "${2:-}" ] || fail 2 "$usage"; PROVISIONER=$2; shift ;;
    --release-key) [ -n "${2:-}" ] || fail 2 "$usage"; new_key=$2; shift ;;
    --help | -h) printf '%s\n' "$usage"; exit 0 ;;
    *) fail 2 "Unknown argument: $1"$'\n'"$usage" ;;
  esac
  shift
done
[ -n "$role" ] || fail 2 "$usage"
home=${AGENTWATCH_HOME:-}
home=${home#"${home%%[![:space:]]*}"} && home=${home%"${home##*[![:space:]]}"} # Trimmed, as the program reads it.
if [ -n "$home" ]; then
  case $home in
    /*) ;;
    \~ | \~/*) home=${HOME:?is not set, and AGENTWATCH_HOME starts with ~}${home#\~} ;;
    \~*) fail 1 "AGENTWATCH_HOME is $home. Give the folder's whole path, and run the installer again." ;;
    *) home=$PWD/$home ;;
  esac
  export AGENTWATCH_HOME=$home
  quoted=\'$(printf '%s\n' "$home" | sed "s/'/'\\\\''/g")\'
  as_typed="AGENTWATCH_HOME=$quoted $quoted/.local/bin/agentwatch"
else
  [ -d "${HOME:-}" ] || fail 1 "HOME does not name a folder. Set it or AGENTWATCH_HOME, and run the installer again."
  home=$HOME as_typed=\~/.local/bin/agentwatch
fi
program=$home/.local/bin/agentwatch share=$home/.local/share/agentwatch

if [ -e "$program" ] && ! grep -qs '^# The launcher of agentwatch' "$program"; then
  fail 1 "$program did not come from this installer. Remove it, and run the installer again."
fi
config=$home/.config/agentwatch
if [ "$role" = gateway ] && [ -e "$config/mailbox.json" ]; then
  fail 1 "$config/mailbox.json marks this as a mailbox machine. Use --mailbox; or, if that file is a stray, move it away."
elif [ "$role" = mailbox ] && [ -e "$config/gateway.json" ]; then
  fail 1 "$config/gateway.json marks this as a tunnel machine. Use --gateway."
elif [ "$role" = uninstall ]; then
  if [ -d "$home" ] && [ -n "${HOME:-}" ]; then
    # Service managers look in $HOME alone, so the service of any other home is named after that home.
    suffix=$([ "$home" -ef "$HOME" ] || (cd "$home" && pwd -P) | LC_ALL=C tr -cs A-Za-z0-9 -)
    unit=agentwatch-gateway${suffix%-}.service agent=agentwatch.gateway${suffix%-}
    [ ! -e "$HOME/.config/systemd/user/$unit" ] || systemctl --user disable --now "$unit" || true
    [ ! -e "$HOME/Library/LaunchAgents/$agent.plist" ] || launchctl bootout "gui/$UID/$agent" || true
    rm -f "$HOME/.config/systemd/user/$unit" "$HOME/Library/LaunchAgents/$agent.plist"
  fi
  if [ -x "$program" ] && [ -n "${HOME:-}" ] && ! AGENTWATCH_NO_UPDATE=1 "$program" setup --remove </dev/null; then
    echo "Hooks that run $program may be left in the settings of your agents' hosts. Take them out by hand." >&2
  fi
  rm -rf "$program" "$share" "$share".{new,backup,builds} "$home/.cache/agentwatch"
  echo "Removed the program. Keys, links and mail stay in $config and $home/.local/state/agentwatch."
  exit 0
fi
[ -n "$PROVISIONER" ] || fail 2 "This copy does not know its provisioner. Add --provisioner URL."

uv=$(PATH=$PATH:${HOME:-$home}/.local/bin command -v uv || true) python=''
lacking="agentwatch needs Python 3.10 or later. Install it (with uv: uv python install), then run this again."
for candidate in python3 python3.{15..10} "$([ -z "$uv" ] || "$uv" python find --system --no-project '>=3.10' 2>/dev/null)"; do
  kind=$("$candidate" -I -c 'import platform, sqlite3, ssl, sys; assert sys.version_info >= (3, 10)
print(platform.system(), platform.machine())' 2>/dev/null </dev/null) || continue
  if [ "$kind" != "Darwin x86_64" ]; then python=$candidate; break; fi
  lacking="Nothing was installed: this Python is for an Intel Mac, and the release's cryptography package has no wheel for that.
On Apple silicon, install an arm64 Python and run this again. On an Intel Mac, in a checkout: pip install --only-binary cryptography ."
done
[ -n "$python" ] || fail 1 "$lacking"

umask 077
mkdir -p "$home/.cache/agentwatch"
work=$(mktemp -d "$home/.cache/agentwatch/install.XXXXXX")
trap 'rm -rf "$work"' EXIT

TMPDIR=$work "$python" -I -B -c '
import base64, hashlib, io, json, os, platform, re, ssl, subprocess, sys, sysconfig, tarfile, urllib.parse, urllib.request, zipfile
from pathlib import Path

url, unstable, embedded_key, new_key, requirements_sha256, uv, role, work = sys.argv[1:]
url, work, new_key = url.strip().rstrip("/"), Path(work), new_key.strip().lower()
channel, name = ("unstable", "unstable.json") if unstable == "1" else ("stable", "latest.json")
sys.excepthook = lambda kind, error, trace: print(f"Nothing was installed: {error}", file=sys.stderr)

def require(condition, otherwise):
    if not condition:
        raise RuntimeError(otherwise)

def secure_handlers():
    try:
        trust = ssl.create_default_context(cafile=os.environ.get("SSL_CERT_FILE") or None, capath=os.environ.get("SSL_CERT_DIR") or None)
    except OSError as error:
        raise RuntimeError(f"SSL_CERT_FILE cannot be used ({error}). Name a file of PEM certificates, or unset it.")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # From Python 3.13 on, that refuses an authority without keyUsage.
    named = {} if urllib.request.proxy_bypass(urllib.parse.urlsplit(url).netloc) else urllib.request.getproxies()
    variable = "https" if "https" in named else "all"
    proxies = {"https": named[variable]} if variable in named else {}
    kind = named.get(variable, "").rpartition("://")[0].lower()
    require(kind in ("", "http", "https"), f"{variable.upper()}_PROXY names a {kind} proxy. Set HTTPS_PROXY to an http:// one, or add the provisioner to NO_PROXY.")
    return urllib.request.HTTPSHandler(context=trust), urllib.request.ProxyHandler(proxies)

def fetch(path, sha256=None, most=1 << 20):
    try:
        data = opener.open(f"{url}/releases/{path}", timeout=30).read(most + 1)
    except Exception as error:
        step = "Check the network and the address, or fetch this installer again."
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            step = "If its certificate authority is missing here, name it in SSL_CERT_FILE."
        raise RuntimeError(f"cannot fetch {url}/releases/{path} ({error}). {step}")
    require(len(data) <= most and sha256 in (None, hashlib.sha256(data).hexdigest()), f"{path} has the wrong hash or length.")
    return data

require(re.match(r"(?i)https://|http://(localhost|127[.\d]+|\[::1\])([:/]|$)", url), f"{url} must start with https://, or with http:// on loopback.")
require(re.fullmatch("([0-9a-f]{64})?", new_key), "--release-key takes the 64 hex digits that the operator saw on publishing, not a file.")
opener = urllib.request.build_opener(*secure_handlers() if url.lower().startswith("https:") else [urllib.request.ProxyHandler({})])
opener.addheaders = [("User-Agent", "agentwatch/installer")]
data, signature = fetch(name), fetch(name + ".sig")
require(data.startswith(b"{"), f"{url} gave no manifest. Check the address, and any proxy or captive portal.")
manifest = json.loads(data)

# 1. The packages, each pinned by hash: from the provisioner if it has them for this platform, else from the index.
requirements, tools = work / "requirements.txt", work / "tools"
requirements.write_bytes(fetch(f"requirements-{requirements_sha256}.txt", requirements_sha256))
libc, libc_version = platform.libc_ver()
usual = libc == "glibc" and [*map(int, libc_version.split("."))] >= [2, 28] and sys.maxsize > 2**32
usual = usual and not sysconfig.get_config_var("Py_GIL_DISABLED") and manifest["wheels"]
here = f"{sys.implementation.cache_tag}-{platform.machine()}"
wheels = [line.split()[2:5] for line in requirements.read_text().splitlines() if usual and here in line.split()]
for wheel, length, sha256 in wheels:
    (work / wheel).write_bytes(fetch(f"wheels/{wheel}", sha256, int(length)))
    zipfile.ZipFile(work / wheel).extractall(tools)
if not wheels:
    pips = [[uv, "pip", "install", "--no-cache", "--python", sys.executable]] * bool(uv)
    pips += [[sys.executable, "-I", "-m", "pip", "install", "--no-user", "--prefix=", "--root=/"]]  # Whatever pip.conf says.
    environ = {"UV_SYSTEM_CERTS": "1", "UV_NATIVE_TLS": "1", **os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_REQUIRE_VENV": "0"}
    flags = ["-q", "--no-deps", "--require-hashes", "--only-binary", ":all:", "--target", tools, "-r", requirements]
    require(any(subprocess.call(pip + flags, env=environ) == 0 for pip in pips), "the provisioner serves no packages for this machine, and neither uv nor pip got them from the package index.")
sys.path.insert(0, str(tools))
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

def signed(key, data, signature):
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(base64.urlsafe_b64decode(signature + b"=="), data)
    except Exception:
        return False
    return True

# 2. The signature, by the key that this machine has pinned, or by one that it handed over to.
record, pinned, seen = work.parents[2] / ".config/agentwatch/install.json", None, 0
if record.exists():
    try:
        before = json.loads(record.read_bytes())
        pinned, seen = before["release_key"], before["sequences"].get(channel, 0)
        require(pinned and seen >= 0, "no key")
    except Exception:
        print(f"{record} is damaged. Restore it, or move it away and lose the pinned key.", file=sys.stderr)
        sys.exit(65)
key = new_key or pinned or embedded_key or manifest["key"]
for step in manifest["handovers"]:
    if signed(key, b"agentwatch/1 handover\n" + step["new"].encode(), step["signature"].encode()):
        key = step["new"]
require(key == manifest["key"], "the release is signed with another key than this machine trusts. Ask the operator for the right one, and give it as --release-key KEY.")
require(signed(key, data, signature.strip()), "the signature of the manifest does not match. If a release was just published, try again.")
require((manifest["product"], manifest["channel"]) == ("agentwatch", channel), "the manifest is for another product or channel.")
require(new_key or seen <= manifest["sequence"], "the release is older than one that this machine has seen. Ask the operator to publish again.")

# 3. The tarball. Only now does any of the release run: it tries itself, and switches itself in.
file = manifest["tarball"]
tarball = fetch(file["name"], file["sha256"], file["length"])
(work / file["name"]).write_bytes(tarball)
(work / "manifest.json").write_bytes(data)
with tarfile.open(fileobj=io.BytesIO(tarball)) as archive, zipfile.ZipFile(work / "release.zip", "w") as release:
    for member in filter(tarfile.TarInfo.isreg, archive):
        release.writestr(member.name, archive.extractfile(member).read())
sys.path.insert(0, str(work / "release.zip/lib"))
try:
    from agentwatch.update.install import main
except Exception as error:
    raise RuntimeError(f"the release does not load ({error}). Fetch this installer again; if that fails too, tell the operator.")
sys.exit(main(work, url, role))
' "$PROVISIONER" "$UNSTABLE" "$RELEASE_KEY" "$new_key" "$REQUIREMENTS_SHA256" "$uv" "$role" "$work" </dev/null

env -i "$program" --version
if [ ! -e "$config/mailbox.json" ] && [ ! -e "$config/gateway.json" ] && [ -z "${AGENTWATCH_IDENTITY:-}${AGENTWATCH_IDENTITY_FILE:-}" ]; then
  flag=$([ "$role" = mailbox ] || echo ' --tunnel')
  if [ "$role" = mailbox ] && [ -n "${AGENTWATCH_TEAM_TOKEN:-}${AGENTWATCH_TEAM_TOKEN_FILE:-}" ]; then
    # Not now: this disk may be about to become an image, and its copies must not share a key.
    echo "The first command that has the team's token joins the team. To join now: $as_typed team join"
  else
    echo "Next, with a name that the operator has reserved: $as_typed register --name NAME$flag"
  fi
fi
}
