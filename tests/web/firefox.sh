#!/bin/sh
# Starts Firefox so that it ends with the test. Unlike Chromium, it would outlive one that is killed.
exec setpriv --pdeathsig KILL "$BROWSER_PROGRAM" "$@"
