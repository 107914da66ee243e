# Sourced from the repository's root. Installs the peers and servers into one cache folder, builds the
# release binary and the Python package, and exports where they are. Needs Python 3.11, Java 17, Maven,
# Chromium, and MinIO or micromamba.

export LAKESKIP_CACHE="${LAKESKIP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lakeskip}"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
export LAKESKIP="$CARGO_TARGET_DIR/release/lakeskip"
export PATH="$LAKESKIP_CACHE/venv/bin:$PATH:$LAKESKIP_CACHE/minio/bin"
export PYTHONPATH="$PWD/integration-tests/interop" PYTHONDONTWRITEBYTECODE=1
export SPARK_LOCAL_IP=127.0.0.1 AWS_EC2_METADATA_DISABLED=true TZ=UTC
# The S3 client does not heed that switch. One that is given no keys by mistake then fails on loopback.
export AWS_METADATA_ENDPOINT=http://127.0.0.1:9

# Runs a command unless it has already succeeded for the same content of a file.
once_for() {
    local stamp="$LAKESKIP_CACHE/$1.installed" source="$2"
    shift 2
    cmp -s "$source" "$stamp" || { "$@" && cp "$source" "$stamp"; }
}

install_jars() {
    local copy=(mvn -q -B -f integration-tests/interop/java/pom.xml dependency:copy-dependencies -DincludeScope=runtime)
    rm -rf "$LAKESKIP_CACHE/jars" &&
        "${copy[@]}" -P rest -DoutputDirectory="$LAKESKIP_CACHE/jars/rest" &&
        "${copy[@]}" -P spark -DoutputDirectory="$LAKESKIP_CACHE/jars/spark" \
            -DincludeGroupIds=io.delta,io.unitycatalog,org.apache.iceberg
}

mkdir -p "$LAKESKIP_CACHE"
[ -x "$LAKESKIP_CACHE/venv/bin/pip" ] || python3 -m venv "$LAKESKIP_CACHE/venv"
once_for venv integration-tests/requirements.txt "$LAKESKIP_CACHE/venv/bin/pip" install -q -r integration-tests/requirements.txt
once_for jars integration-tests/interop/java/pom.xml install_jars
command -v minio >/dev/null || micromamba create -y -q -p "$LAKESKIP_CACHE/minio" -c conda-forge minio-server
cargo build --release --locked
rm -rf "$LAKESKIP_CACHE/wheel"
maturin build --release --quiet --manifest-path python/Cargo.toml --out "$LAKESKIP_CACHE/wheel"
pip install -q --no-deps --force-reinstall "$LAKESKIP_CACHE"/wheel/*.whl
