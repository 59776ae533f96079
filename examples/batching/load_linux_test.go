package main

import (
	"bufio"
	"bytes"
	"image"
	"image/jpeg"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// The load is bounded in time, in number and in connections.
const (
	phaseLength = 5 * time.Second
	maxSent     = 100_000
	maxInFlight = 512
)

// tally collects the latencies of one phase, by status.
type tally struct {
	mu        sync.Mutex
	latencies map[int][]time.Duration
}

func (t *tally) note(status int, since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latencies[status] = append(t.latencies[status], time.Since(since))
}

func (t *tally) report(b *testing.B, phase string, elapsed time.Duration) {
	for status, all := range t.latencies {
		if status != http.StatusOK && status != http.StatusTooManyRequests {
			b.Errorf("%s: %d requests ended with status %d", phase, len(all), status)
		}
		slices.Sort(all)
		b.Logf("%s: status %d: %d requests, %.0f/s, median %v, p99 %v", phase, status, len(all), float64(len(all))/elapsed.Seconds(),
			all[len(all)/2].Round(100*time.Microsecond), all[len(all)*99/100].Round(100*time.Microsecond))
	}
}

// BenchmarkOverload runs the service in a process of its own, finds its capacity
// with clients that wait their turn, and then sends ten times that on a fixed schedule.
func BenchmarkOverload(b *testing.B) {
	program := filepath.Join(b.TempDir(), "batching")
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		b.Fatal(err, string(out))
	}
	server := exec.CommandContext(b.Context(), program, "-listen", "127.0.0.1:0")
	stdout, _ := server.StdoutPipe()
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		b.Fatal(err)
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		b.Fatal(err)
	}
	url, body := strings.TrimSpace(line), photo()
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: maxInFlight}}

	// phase sends request i when due says, and counts its latency from then, so that a backlog in the client shows.
	phase := func(name string, clients int, due func(i int) time.Time) (served float64) {
		results, began := &tally{latencies: map[int][]time.Duration{}}, time.Now()
		turns := make(chan struct{}, clients)
		var requests sync.WaitGroup
		for i := 0; i < maxSent && time.Since(began) < phaseLength; i++ {
			turns <- struct{}{}
			at := due(i)
			time.Sleep(time.Until(at))
			requests.Go(func() {
				status, _ := post(client, url, body)
				results.note(status, at)
				<-turns
			})
		}
		requests.Wait()
		results.report(b, name, time.Since(began))
		return float64(len(results.latencies[http.StatusOK])) / time.Since(began).Seconds()
	}
	capacity := phase("at capacity", maxBatch, func(int) time.Time { return time.Now() })
	began := time.Now()
	served := phase("at ten times", maxInFlight, func(i int) time.Time { return began.Add(time.Duration(float64(i) / (10 * capacity) * 1e9)) })

	client.CloseIdleConnections()
	_ = server.Process.Signal(os.Interrupt)
	if err := server.Wait(); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(capacity, "capacity/s")
	b.ReportMetric(served, "served/s")
	b.ReportMetric(float64(server.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MiB")
	b.ReportMetric(float64(len(body))/1024, "upload-KiB")
}

// photo is a 1024 by 768 JPEG.
func photo() []byte {
	m := image.NewRGBA(image.Rect(0, 0, 1024, 768))
	for i := range m.Pix {
		x, y := float64(i/4%1024), float64(i/4096)
		m.Pix[i] = uint8(128 + 100*math.Sin(x*y/9000+float64(i%4)))
	}
	var out bytes.Buffer
	_ = jpeg.Encode(&out, m, nil)
	return out.Bytes()
}
