package remote

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote/keys"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

const anyPort = "127.0.0.1:0"

var (
	keysDir            string
	nodeTLS, clientTLS *tls.Config
)

// TestMain also serves as the other processes of a test, when it is given a role.
func TestMain(m *testing.M) {
	role := os.Getenv("SLUICE_TEST_ROLE")
	if keysDir = os.Getenv("SLUICE_TEST_KEYS"); role == "" {
		keysDir = must(os.MkdirTemp("", "sluice-keys"))
		must(0, keys.Create(keysDir))
	}
	nodeTLS, clientTLS = must(keys.Node(keysDir)), must(keys.Client(keysDir))
	if role != "" {
		roles[role](os.Args[1])
		return
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		must(0, os.RemoveAll(keysDir))
		os.Exit(code)
	}))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// Each role prints one line when it is ready, and lasts until its input ends.
var roles = map[string]func(address string){
	"node": func(address string) {
		n := must(Serve(Config{Address: address, TLS: nodeTLS}))
		fmt.Println(n.Addr())
		must(io.Copy(io.Discard, os.Stdin))
		must(0, n.Close(context.Background()))
	},
	"client": func(address string) {
		d := must(Dial(context.Background(), address, clientTLS))
		fmt.Println(must(d.Alloc(tensor.Device, 1<<20)).Size)
		must(io.Copy(io.Discard, os.Stdin))
	},
	"bare": serveBare,
}

// process is another process of the test binary.
type process struct {
	*os.Process
	said string
	kill func()
}

func spawn(t testing.TB, role, address string) *process {
	t.Helper()
	cmd, complaints := exec.Command(os.Args[0], address), &strings.Builder{}
	cmd.Env, cmd.Stderr = append(os.Environ(), "SLUICE_TEST_ROLE="+role, "SLUICE_TEST_KEYS="+keysDir), complaints
	must(cmd.StdinPipe()) // it closes if this process dies
	out := must(cmd.StdoutPipe())
	must(0, cmd.Start())
	p := &process{Process: cmd.Process, kill: sync.OnceFunc(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // both fail as expected
		if complaints.Len() > 0 {
			t.Errorf("the %s said: %s", role, complaints)
		}
	})}
	t.Cleanup(p.kill)
	line, err := bufio.NewReader(out).ReadString('\n')
	ok(t, err)
	p.said = strings.TrimSpace(line)
	return p
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t testing.TB, err error, kinds ...error) {
	t.Helper()
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Fatalf("got %v, want %v", err, kind)
		}
	}
}

// serve starts a node in this process. Like Serve, it must come before a test dials.
func serve(t testing.TB, config Config) *Node {
	t.Helper()
	config.Address = anyPort
	if config.TLS == nil {
		config.TLS = nodeTLS
	}
	n, err := Serve(config)
	ok(t, err)
	t.Cleanup(func() { ok(t, n.Close(context.WithoutCancel(t.Context()))) })
	return n
}

func dial(t testing.TB, address string) *Device {
	t.Helper()
	d, err := Dial(t.Context(), address, clientTLS)
	ok(t, err)
	t.Cleanup(func() { ok(t, d.Close()) })
	return d
}

func start(t testing.TB, devices ...streams.Device) *actors.Scheduler {
	t.Helper()
	return startWith(t, actors.Config{Devices: devices})
}

func startWith(t testing.TB, config actors.Config) *actors.Scheduler {
	t.Helper()
	s, err := actors.Start(config)
	ok(t, err)
	t.Cleanup(func() { ok(t, s.Close(context.WithoutCancel(t.Context()))) })
	return s
}

func on(device int) tensor.Place { return tensor.Place{Device: device} }

func counting(n int) []int32 {
	values := make([]int32, n)
	for i := range values {
		values[i] = int32(i)
	}
	return values
}

// upload returns a tensor on a device that holds 0 to n-1.
func upload(t testing.TB, s *actors.Scheduler, device, n int) tensor.Tensor {
	t.Helper()
	x := s.AllocIn(on(device), tensor.I32, n)
	ok(t, s.Copy(t.Context(), x, actors.Wrap(s, counting(n))).Wait(t.Context()))
	return x
}

func holds[T tensor.Element](t testing.TB, s *actors.Scheduler, x tensor.Tensor, want []T) {
	t.Helper()
	got, err := actors.Read[T](t.Context(), s, x).Await(t.Context())
	ok(t, err)
	if !slices.Equal(got, want) {
		t.Fatalf("%v is wrong: it starts %v, and should start %v", x, got[:min(len(got), 8)], want[:min(len(want), 8)])
	}
}

// promptly returns a context that ends when the loss of a peer must have been noticed.
func promptly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// watched is a CPU that tells when it frees memory.
type watched struct {
	*cpu.Device
	freed chan int
}

func watch() (actors.Config, <-chan int) {
	d := &watched{cpu.New(), make(chan int, 1024)}
	return actors.Config{Devices: []streams.Device{d}, PoolIdle: time.Millisecond}, d.freed
}

func (d *watched) Free(m *streams.Memory) {
	d.freed <- m.Size
	d.Device.Free(m)
}

// cable stands between a node and those who dial it, counts the bytes, and can stop passing them.
type cable struct {
	address string
	passed  atomic.Int64
	// Once budget bytes have passed on a connection, it closes stalled and that connection passes no more.
	budget  atomic.Int64
	stalled chan struct{}
}

func newCable(t testing.TB, target func() string) *cable {
	listener := must(net.Listen("tcp", anyPort))
	c := &cable{address: listener.Addr().String(), stalled: make(chan struct{})}
	c.budget.Store(1 << 62)
	stall := sync.OnceFunc(func() { close(c.stalled) })
	var all sync.WaitGroup
	all.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target())
			if err != nil {
				_ = near.Close()
				continue
			}
			hangUp := func() { _, _ = near.Close(), far.Close() }
			context.AfterFunc(t.Context(), hangUp)
			var passed atomic.Int64
			for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
				all.Go(func() {
					defer hangUp()
					for buffer := make([]byte, 64<<10); ; {
						n, err := ends[0].Read(buffer)
						if c.passed.Add(int64(n)); passed.Add(int64(n)) > c.budget.Load() {
							stall()
							<-t.Context().Done()
							return
						}
						if _, unwritten := ends[1].Write(buffer[:n]); err != nil || unwritten != nil {
							return
						}
					}
				})
			}
		}
	})
	t.Cleanup(func() {
		ok(t, listener.Close())
		all.Wait()
	})
	return c
}

func cableTo(t testing.TB, address string) *cable {
	return newCable(t, func() string { return address })
}
