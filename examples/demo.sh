#!/bin/sh
# Takes one pool on each of five platforms through its life. `make demo` runs this in the sandbox.
set -eu
: "${POOLWRIGHT_SANDBOX:?run this with make demo: outside the sandbox it would reach real clouds}"

pools=$(mktemp -d)
trap 'rm -r "$pools"' EXIT
for platform in aws azure kubevirt powervs nutanix; do
    cp "$(dirname "$0")/$platform.yaml" "$pools"
done
cd "$pools"

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show poolwright plan -f .
show poolwright apply -f . --yes

printf '\n# Give every pool larger machines.\n'
for file in *.yaml; do
    sed -e 's/m6a.large/m6a.xlarge/' -e 's/Standard_D4s_v5/Standard_D8s_v5/' -e 's/memory: 16Gi/memory: 32Gi/' \
        -e 's/memoryGiB: 32/memoryGiB: 64/' -e 's/memorySize: 16Gi/memorySize: 32Gi/' "$file" > edited
    mv edited "$file"
done

# The sandbox has no guest cluster to drain. With a real one, pass --kubeconfig instead.
show poolwright apply -f . --yes --no-drain
show poolwright status -f . --pool aws-workers
show poolwright destroy -f . --yes
