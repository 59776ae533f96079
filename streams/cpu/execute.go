package cpu

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sort"
	"sync"
	"time"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/streams/cpu/internal/plan"
	"github.com/sluice/sluice/streams/cpu/internal/workers"
)

// Sizes count the bytes read plus the bytes written.
const (
	// smallMove is the most that is never cut into tiles or streamed.
	smallMove = 32 << 10
	// smallCopy is the most that a contiguous copy or fill has without a plan.
	smallCopy = 16 << 10
	// A job of sharedJob pays for waking a helper. One of burstJob pays only if it
	// follows another within burstGap, so that the helper stays awake. Both count
	// long runs at a fraction of their size, because they move that much faster.
	sharedJob    = 2 << 20
	burstJob     = 256 << 10
	burstGap     = 30 * time.Microsecond
	longRunSpeed = 3
	// cycleBytes is what a cycle of a plan counts for, so that a slow move is shared at a smaller size.
	cycleBytes = 24
	// leastChunks lets workers even out their shares.
	leastChunks = 8
	// chunkSize bounds the time between a worker's chances to yield.
	chunkSize = 512 << 10
	// tileOverhead is the fixed cost of a tile or a move, as the bytes that take as long.
	tileOverhead = 512
)

// The cores are the process's, so all devices share these.
var (
	plans = &plan.Cache{Kernels: kernel.Levels[len(kernel.Levels)-1]}
	pool  workers.Pool
	spare = sync.Pool{New: func() any { return new(stream) }}
)

// Execute runs independent moves between host-side memories, and returns when
// they have ended. Other back ends pack and unpack their staging with it.
func Execute(moves []streams.Move) error {
	s := spare.Get().(*stream)
	defer spare.Put(s)
	return s.execute(moves)
}

// stream holds the state of one job at a time, so that a launch allocates nothing.
type stream struct {
	urgent bool
	job    workers.Job
	// A job's tiles lie end to end on a line, each as long as its work. A chunk is a stretch of the line.
	parts []part
	chunk int
	// rested is when the last job of at least burstJob ended.
	rested time.Time
}

// part is a move's stretch of the line.
type part struct {
	*streams.Move
	plan             *plan.Plan // nil for a small move
	start, tile, end int
}

func (s *stream) execute(moves []streams.Move) (err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	if len(moves) == 1 && copyAlone(&moves[0]) {
		return nil
	}
	total, blocks := 0, 0
	for i := range moves {
		m := &moves[i]
		if onFile(m) {
			if err := moveFile(m); err != nil {
				return err
			}
			continue
		}
		total, blocks = total+m.Bytes(), blocks+m.BlockCount()
	}
	if total+blocks*tileOverhead > smallMove {
		return s.share(moves, total)
	}
	for i := range moves {
		if m := &moves[i]; !onFile(m) {
			runWhole(m)
		}
	}
	return nil
}

// copyAlone does a job's only move if it is a plain copy that is too short to share, and reports whether it was.
func copyAlone(m *streams.Move) bool {
	size, move := m.Axes[0].N*m.DstWidth, plans.Kernels.Move
	if size <= smallCopy || 2*size >= burstJob*longRunSpeed || move == nil ||
		m.Class != ops.Contiguous || m.Mode != ops.Bits || m.Blocks != nil || onFile(m) {
		return false
	}
	m.Kernel = "copy"
	move(m.To.Bytes()[m.Dst:][:size], m.From.Bytes()[m.Src:])
	return true
}

func onFile(m *streams.Move) bool { return m.To.File != nil || (m.From != nil && m.From.File != nil) }

func longRuns(m *streams.Move) bool {
	return m.Class <= ops.Rows && m.Axes[0].N*max(m.DstWidth, m.SrcWidth) >= plan.LongRun
}

// tier says where the data of a move is likely to be, in a job of the given size.
// Prefetching and streaming cost time as long as the caches can serve a move unaided.
func tier(m *streams.Move, total int) plan.Tier {
	const shared = 3 << 20
	far, memory := 12<<20, 24<<20
	switch {
	case longRuns(m):
		memory = 48 << 20
	case m.Blocks != nil: // the processor cannot foresee the next block
		far = shared
	case m.Class != ops.Contiguous && total > shared/kernel.Line:
		total += max(0, plan.Footprint(m.Transfer)-m.Bytes())
	}
	switch {
	case total > memory:
		return plan.Memory
	case total > far:
		return plan.Far
	case total > shared:
		return plan.Shared
	}
	return plan.Near
}

// catch is deferred. It turns a panic into an error, and restores the goroutine's way with faults.
func catch(panicOnFault bool, err *error) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		*err = failure(cause)
	}
}

func failure(cause any) error {
	kernel.Fence()
	if fault, ok := cause.(interface{ Addr() uintptr }); ok {
		return fmt.Errorf("memory fault at %#x: wrapped memory is unmapped or read-only, or its file has shrunk", fault.Addr())
	}
	return fmt.Errorf("panic in a CPU move: %v\n%s", cause, debug.Stack())
}

func source(m *streams.Move) unsafe.Pointer {
	if m.From == nil {
		return nil
	}
	return m.From.Ptr
}

// runWhole does a move that is not worth sharing.
func runWhole(m *streams.Move) {
	switch size := m.Axes[0].N * m.DstWidth; {
	case m.Class != ops.Contiguous || m.Blocks != nil || m.Mode == ops.Convert || size > smallCopy:
		p := plans.For(m.Transfer, m.To.Ptr, plan.Near)
		m.Kernel = p.Name
		p.Run(m.Transfer, m.To.Ptr, source(m), 0, p.Tiles*m.BlockCount())
	case m.Mode == ops.Bits:
		m.Kernel = "copy"
		copy(m.To.Bytes()[m.Dst:][:size], m.From.Bytes()[m.Src:])
	default:
		m.Kernel = "fill"
		kernel.Repeat(m.To.Bytes()[m.Dst:][:size], &m.Pattern)
	}
}

// share plans a job, and cuts it into chunks for the pool if that pays.
func (s *stream) share(moves []streams.Move, total int) error {
	length, effort, pieces := 0, 0, 0
	defer func() {
		clear(s.parts)
		if s.parts = s.parts[:0]; effort >= burstJob {
			s.rested = time.Now()
		}
	}()
	for i := range moves {
		m := &moves[i]
		if onFile(m) {
			continue
		}
		p, size, tiles := part{Move: m, start: length}, m.Bytes(), 1
		work := size
		if longRuns(m) {
			work /= longRunSpeed
		}
		if size+m.BlockCount()*tileOverhead > smallMove {
			p.plan = plans.For(m.Transfer, m.To.Ptr, tier(m, total))
			m.Kernel, tiles = p.plan.Name, p.plan.Tiles*m.BlockCount()
			work = max(work, p.plan.Cycles*m.BlockCount()*cycleBytes)
		}
		effort, pieces = effort+work+m.BlockCount()*tileOverhead, pieces+tiles
		p.tile = size/tiles + tileOverhead
		length += tiles * p.tile
		p.end = length
		s.parts = append(s.parts, p)
	}
	if pieces == 1 || effort < burstJob || (effort < sharedJob && time.Since(s.rested) > burstGap) {
		s.chunk = length
		return s.Chunk(0)
	}
	chunks := leastChunks
	if effort < 2*burstJob && pieces >= chunks {
		// A short job gains less from balance than from each core keeping its lines.
		chunks = min(chunks, runtime.NumCPU())
	}
	s.chunk = min(chunkSize, length/chunks+1)
	return pool.Run(&s.job, s, (length+s.chunk-1)/s.chunk, s.urgent)
}

// Chunk runs the tiles that start in one stretch of the line. It implements [workers.Task].
func (s *stream) Chunk(i int) (err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	from, to := i*s.chunk, (i+1)*s.chunk
	for at := sort.Search(len(s.parts), func(k int) bool { return s.parts[k].end > from }); at < len(s.parts); at++ {
		p := &s.parts[at]
		if p.start >= to {
			break
		}
		switch first, end := p.tilesBefore(from), p.tilesBefore(to); {
		case first == end:
		case p.plan == nil:
			runWhole(p.Move)
		default:
			p.plan.Run(p.Transfer, p.To.Ptr, source(p.Move), first, end)
		}
	}
	return nil
}

// tilesBefore counts the tiles that start before a point on the line.
func (p *part) tilesBefore(point int) int {
	return (min(max(point, p.start), p.end) - p.start + p.tile - 1) / p.tile
}
