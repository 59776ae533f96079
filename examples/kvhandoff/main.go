// Command kvhandoff hands a request's KV cache from a prefill node to a decode
// node that keeps another layout. Each layer goes as soon as it is written,
// straight from node to node, and is re-laid-out on the way.
//
// With no flags it starts both nodes itself. To use two of "demo serve":
//
//	kvhandoff -prefill HOST:PORT -decode HOST:PORT -keys DIR
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote"
	"github.com/sluice/sluice/actors/remote/keys"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

const (
	layers, tokens, heads, headLen = 8, 96, 8, 128
	pages, pageTokens              = 32, 16
	// The nodes' places among the scheduler's devices.
	prefillNode, decodeNode = 0, 1
)

// The request's tokens fill these pages of the decode node, in order.
var pageTable = []int{19, 2, 30, 7, 8, 24}

// handOff submits everything in program order, and waits for nothing. It
// returns the decode node's cache. The model's output is [layers, keys and values, tokens, heads, headLen].
func handOff(ctx context.Context, sched *actors.Scheduler, output tensor.Tensor) tensor.Tensor {
	prefill := sched.AllocLike(tensor.Place{Device: prefillNode}, output)
	defer prefill.Free() // the memory lasts until its ops have ended

	// The decode node pages its cache, and keeps each head's tokens together.
	cache := sched.AllocIn(tensor.Place{Device: decodeNode}, output.DType(), layers, pages, 2, heads, pageTokens, headLen)
	inOrder := []int{0, 1, 2, 3, 4, 5}
	for layer := range layers {
		sched.StreamOn(prefillNode, 0).Copy(ctx, prefill.Index(layer), output.Index(layer))
		paged := prefill.Index(layer).View(2, len(pageTable), pageTokens, heads, headLen).Permute(1, 0, 3, 2, 4)
		sched.StreamOn(decodeNode, 0).Do(ctx, ops.CopyBlocks{Dst: cache.Index(layer), Src: paged, From: inOrder, To: pageTable})
	}
	return cache
}

// check finds each element where the decode node would look for it. A failure of any op above shows in the read.
func check(ctx context.Context, sched *actors.Scheduler, cache tensor.Tensor, want []uint16) error {
	got, err := actors.Read[uint16](ctx, sched, cache.Bitcast(tensor.U16)).Await(ctx)
	if err != nil {
		return err
	}
	for i, bits := range want {
		row := i / headLen
		head, token, half, layer := row%heads, row/heads%tokens, row/heads/tokens%2, row/heads/tokens/2
		page := layer*pages + pageTable[token/pageTokens]
		if at := (((page*2+half)*heads+head)*pageTokens+token%pageTokens)*headLen + i%headLen; got[at] != bits {
			return fmt.Errorf("layer %d, token %d, head %d holds %#x, not %#x", layer, token, head, got[at], bits)
		}
	}
	return nil
}

func run(ctx context.Context, dir string, addresses ...string) error {
	certificates, err := keys.Client(dir)
	if err != nil {
		return err
	}
	var config actors.Config
	for _, address := range addresses {
		node, err := remote.Dial(ctx, address, certificates)
		if err != nil {
			return err
		}
		defer node.Close()
		config.Devices = append(config.Devices, node)
	}
	sched, err := actors.Start(config)
	if err != nil {
		return err
	}
	bits := make([]uint16, layers*2*tokens*heads*headLen) // stands for what a model computes
	for i := range bits {
		bits[i] = uint16(i % 65521)
	}
	cache := handOff(ctx, sched, actors.Wrap(sched, bits, layers, 2, tokens, heads, headLen).Bitcast(tensor.BF16))
	if err = check(ctx, sched, cache, bits); err == nil {
		fmt.Printf("%d tokens of %d layers are in pages %v of the decode node\n", tokens, layers, pageTable)
	}
	return errors.Join(err, sched.Close(ctx))
}

// runOnLoopback starts two nodes in this process, with keys that last as long.
func runOnLoopback(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "kvhandoff")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := keys.Create(dir); err != nil {
		return err
	}
	certificates, err := keys.Node(dir)
	if err != nil {
		return err
	}
	var addresses []string
	for range 2 {
		node, err := remote.Serve(remote.Config{Address: "127.0.0.1:0", TLS: certificates})
		if err != nil {
			return err
		}
		defer node.Close(ctx)
		addresses = append(addresses, node.Addr())
	}
	return run(ctx, dir, addresses...)
}

func main() {
	prefill, decode := flag.String("prefill", "", "the prefill node's `address`"), flag.String("decode", "", "the decode node's `address`")
	dir := flag.String("keys", "", "the `folder` from demo keys")
	flag.Parse()
	var err error
	switch ctx := context.Background(); {
	case *prefill+*decode+*dir == "":
		err = runOnLoopback(ctx)
	case *prefill == "" || *decode == "" || *dir == "":
		err = errors.New("-prefill, -decode and -keys go together")
	default:
		err = run(ctx, *dir, *prefill, *decode)
	}
	if err != nil {
		log.Fatal(err)
	}
}
