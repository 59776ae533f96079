package remote

import (
	"crypto/tls"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

const bulkBytes = 64 << 20

// serveBare reads bulkBytes at a time from a plain TLS stream into one buffer, and answers each with a byte.
func serveBare(address string) {
	config := nodeTLS.Clone()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	listener := must(tls.Listen("tcp", address, config))
	fmt.Println(listener.Addr())
	go func() {
		for conn, buffer := must(listener.Accept()), make([]byte, bulkBytes); ; {
			if _, err := io.ReadFull(conn, buffer); err != nil {
				return
			}
			must(conn.Write(buffer[:1]))
		}
	}()
	must(io.Copy(io.Discard, os.Stdin))
}

// BenchmarkBulk takes turns between a copy and a bare TLS stream of as many bytes, and reports their medians.
func BenchmarkBulk(b *testing.B) {
	s, ctx := start(b, dial(b, spawn(b, "node", anyPort).said), dial(b, spawn(b, "node", anyPort).said)), b.Context()
	bare, payload := must(tls.Dial("tcp", spawn(b, "bare", anyPort).said, clientTLS)), slices.Repeat([]byte{1}, bulkBytes)
	defer bare.Close()
	matrix := func(place tensor.Place) tensor.Tensor {
		x := s.AllocIn(place, tensor.F32, 4096, bulkBytes/4/4096)
		ok(b, s.Fill(ctx, x, tensor.FromBits(tensor.F32, 1)).Wait(ctx))
		return x
	}
	host, near, far := matrix(tensor.Place{Kind: tensor.Host}), matrix(on(0)), matrix(on(1))
	for _, c := range []struct {
		name     string
		dst, src tensor.Tensor
	}{
		{"upload", near, host}, {"download", host, near}, {"between", far, near},
		{"between-heads", far.View(32, 4096, 128), near.View(4096, 32, 128).Permute(1, 0, 2)},
		{"between-transposed", far, near.Permute(1, 0)},
	} {
		b.Run(c.name, func(b *testing.B) {
			var ours, theirs []float64
			for b.Loop() {
				began := time.Now()
				ok(b, s.Copy(ctx, c.dst, c.src).Wait(ctx))
				between := time.Now()
				must(bare.Write(payload))
				must(bare.Read(payload[:1]))
				ours, theirs = append(ours, between.Sub(began).Seconds()), append(theirs, time.Since(between).Seconds())
			}
			rate := func(seconds []float64) float64 {
				slices.Sort(seconds)
				return bulkBytes / 1e9 / seconds[len(seconds)/2]
			}
			b.ReportMetric(rate(ours), "GB/s")
			b.ReportMetric(rate(theirs), "bare-GB/s")
			b.ReportMetric(100*rate(ours)/rate(theirs), "%-of-bare")
		})
	}
}

// BenchmarkSmall copies 256 bytes at a time.
func BenchmarkSmall(b *testing.B) {
	s, ctx := start(b, dial(b, spawn(b, "node", anyPort).said), dial(b, spawn(b, "node", anyPort).said)), b.Context()
	const rows = 1024
	matrix := func(place tensor.Place) tensor.Tensor { return s.AllocIn(place, tensor.F32, rows, 64) }
	x, y, host, far := matrix(on(0)), matrix(on(0)), matrix(tensor.Place{Kind: tensor.Host}), matrix(on(1))
	for _, c := range []struct {
		name     string
		dst, src tensor.Tensor
		step     int
		awaited  bool
	}{
		{"independent", x, y, 0, false}, {"chained", x, x, 1, false}, {"upload", x, host, 0, false},
		{"download", host, x, 0, false}, {"between", far, x, 0, false}, {"awaited", x, y, 0, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			var last [4]*actors.Completion
			for i := range b.N {
				last[i%4] = s.Stream(i%4).Copy(ctx, c.dst.Index((i+c.step)%rows), c.src.Index(i%rows))
				if c.awaited {
					ok(b, last[i%4].Wait(ctx))
				}
			}
			ok(b, actors.All(last[:min(b.N, 4)]...).Wait(ctx))
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "ops/s")
		})
	}
}
