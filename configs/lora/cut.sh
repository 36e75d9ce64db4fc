#!/bin/sh
# Cuts the text of distilgpt2.toml from the file $1, into data/lora/ beside configs/.
set -eu
out="$(dirname "$0")/../../data/lora"
test -r "$1"
mkdir -p "$out/clients"
for client in 0 1 2 3; do
    tail -c "+$((200000 * client + 1))" "$1" | head -c 40000 >"$out/clients/$client.txt"
done
tail -c +1000001 "$1" | head -c 6000 >"$out/test.txt"
