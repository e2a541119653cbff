name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      CHECK: >-
        ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch')
        && 'make check-full' || '.ci/run' }}
    steps:
      - uses: actions/checkout@v4
      # A bare Debian 12 also proves the package list. The sandbox needs real root, and the
      # sampler needs the host's process ids and cgroup tree. The volume gives the workspaces
      # in /tmp a real file system, as a user's have.
      - name: Run the checks on Debian 12
        run: >
          docker run --rm --privileged --pid host --cgroupns host
          --volume "$PWD:/checkout:ro" --volume /tmp --env CHECK debian:12
          bash -c 'apt-get -qq update && apt-get -qq install --yes make >/dev/null &&
          cp -R /checkout /root/sandglass && cd /root/sandglass && $CHECK'
