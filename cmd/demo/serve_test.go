package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"
)

func TestRunOnANode(t *testing.T) {
	inFolderOfPlans(t)
	expect := func(line string, wantCode int, want string) {
		t.Helper()
		if code, stdout, stderr := invoke(t.Context(), line); code != wantCode || !strings.Contains(stdout+stderr, want) {
			t.Errorf("demo %s: exit %d with %q and %q; want %d with %q", line, code, stdout, stderr, wantCode, want)
		}
	}
	expect("keys ours", 0, "wrote ours")
	expect("keys theirs", 0, "wrote theirs")
	expect("keys ours", exitFailure, "exists")
	expect("serve --keys none", exitFailure, "ca.crt")

	ctx, interrupt := context.WithCancel(t.Context())
	said, stdout := io.Pipe()
	exit := make(chan int)
	go func() {
		code := execute(ctx, strings.Fields("serve --listen 127.0.0.1:0 --keys ours --quota 1"), stdout, io.Discard)
		_ = stdout.Close()
		exit <- code
	}()
	address, err := bufio.NewReader(said).ReadString('\n')
	if err != nil {
		t.Errorf("the node gave no address: %v", err)
	}
	node := " --node " + address + " --keys "
	expect("run turn.yaml --in a,b.safetensors --out v.safetensors"+node+"ours", 0, "")
	expect("run look.yaml --in v.safetensors"+node+"ours", 0, "1 2 1 2 1 2\n")
	expect("run huge.yaml --in a,b.safetensors"+node+"ours", exitFailure, "quota of 1048576")
	expect("run make.yaml"+node+"theirs", exitFailure, "unknown authority")
	expect("run make.yaml --device cuda"+node+"ours", exitFailure, "give it to demo serve")
	expect("run make.yaml --node "+address, exitUsage, "--keys")
	interrupt()
	if code := <-exit; code != 0 {
		t.Errorf("an interrupted node exited with %d", code)
	}
}
