package kernel

import "unsafe"

// square holds up to a Line of rows, each of up to a Line.
type square [Line][Line / 8]uint64

// addTransposes serves elements of one and two bytes. Wider ones move as fast singly.
func (s *Set) addTransposes() {
	for log := range 2 {
		s.Lines[log], s.Lanes[log] = transposer[[Line]byte](1<<log), transposer[[Lane]byte](1<<log)
	}
}

// transposer makes a kernel for squares whose rows are a Row. Each goes through
// a buffer, so that rows that compete for a set of the cache are visited once.
func transposer[Row any](width int) Func {
	size := int(unsafe.Sizeof(*new(Row)))
	side := size / width
	return func(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
		rows, cols := unsafe.Slice(a.Rows, a.N), unsafe.Slice(a.Cols, a.M)
		var out square
		a.cells(func(d, s, _ int) {
			for j := 0; j < a.M; j += side {
				for i := 0; i < a.N; i += side {
					i, j := min(i, a.N-side), min(j, a.M-side)
					out.turn(unsafe.Add(src, s+j*width), rows[i:i+side], width)
					for c, col := range cols[j : j+side] {
						*(*Row)(unsafe.Add(dst, d+col+i*width)) = *(*Row)(unsafe.Pointer(&out[c]))
					}
				}
			}
		})
	}
}

// swap exchanges the odd fields of a with the even fields of b. Fields have so many bits, and mask marks the even ones.
func swap(a, b uint64, bits uint, mask uint64) (uint64, uint64) {
	t := (a>>bits ^ b) & mask
	return a ^ t<<bits, b ^ t
}

func swap8(a, b uint64) (uint64, uint64)  { return swap(a, b, 8, 0x00FF00FF00FF00FF) }
func swap16(a, b uint64) (uint64, uint64) { return swap(a, b, 16, 0x0000FFFF0000FFFF) }
func swap32(a, b uint64) (uint64, uint64) { return swap(a, b, 32, 0x00000000FFFFFFFF) }

// turn sets q to the transpose of the square with the given rows, a word's worth of rows and columns at a time.
func (q *square) turn(src unsafe.Pointer, rows []int, width int) {
	words, per := len(rows)*width/8, 8/width
	for to := range words {
		r, to := rows[to*per:], to%(Line/8)
		word := func(row, from int) uint64 { return *(*uint64)(unsafe.Add(src, r[row]+8*from)) }
		switch width {
		case 1:
			for from := range words {
				a, b := swap8(word(0, from), word(1, from))
				c, d := swap8(word(2, from), word(3, from))
				a, c = swap16(a, c)
				b, d = swap16(b, d)
				e, f := swap8(word(4, from), word(5, from))
				g, h := swap8(word(6, from), word(7, from))
				e, g = swap16(e, g)
				f, h = swap16(f, h)
				out := q[8*from:][:8]
				out[0][to], out[4][to] = swap32(a, e)
				out[1][to], out[5][to] = swap32(b, f)
				out[2][to], out[6][to] = swap32(c, g)
				out[3][to], out[7][to] = swap32(d, h)
			}
		case 2:
			for from := range words {
				a, b := swap16(word(0, from), word(1, from))
				c, d := swap16(word(2, from), word(3, from))
				out := q[4*from:][:4]
				out[0][to], out[2][to] = swap32(a, c)
				out[1][to], out[3][to] = swap32(b, d)
			}
		}
	}
}
