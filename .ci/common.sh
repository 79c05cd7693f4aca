# What the scripts of this folder share. They are for Debian 12.
set -euo pipefail
checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
export ORT_DISABLE_TELEMETRY=1

install_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=300 install -qq --no-install-recommends "$@"
}

# Calls the script's `set_up` in an empty $rig, unless that was done since its last change.
prepare_rig() {
    local stamp="$rig/installed-$(cat "$0" "${BASH_SOURCE[0]}" "$checkout/pyproject.toml" | sha256sum | cut -c-16)"
    [ -e "$stamp" ] && return
    echo "Installing into $rig" >&2
    rm -rf "$rig" && mkdir "$rig"
    set_up >&2
    touch "$stamp"
}

# install_project SITE-PACKAGES CHECKOUT PIP-ARGS...
# The core and its cpu provider, for another platform. They run from CHECKOUT, as that names it.
install_project() {
    local site=$1 source=$2 pip=(python3 -m pip -qq --disable-pip-version-check)
    "${pip[@]}" wheel --no-deps --wheel-dir "$rig" "$checkout"
    "${pip[@]}" install --no-compile --only-binary=:all: --target "$site" "${@:3}" \
        "$rig"/ort_core-*.whl hypothesis psutil pytest 'onnxruntime==1.32.*'
    rm -r "$site/ort_core" "$site/ort_cpu"
    printf '%s\n' "$source" "$source/plugins/cpu" >"$site/checkout.pth"
}
