package main

import op "github.com/mmcloughlin/avo/operand"

// feeding emits body with g.feed pointing at the next entry of the kernel's
// Feed. Without a Feed, the entries start and end at address 0.
func (g *gen) feeding(body func()) {
	g.feed, g.feedEnd, g.burst = g.param("feed"), g.AllocLocal(8), g.AllocLocal(8)
	g.MOVQ(g.feed, g.feedEnd)
	g.TESTQ(g.feed, g.feed)
	g.unless(g.JZ, func() {
		list := g.copyOf(member(g.feed, "Feed_List"))
		g.MOVQ(g.address(indexed(list, g.copyOf(member(g.feed, "Feed_End")), 8)), g.feedEnd)
		g.MOVQ(g.copyOf(member(g.feed, "Feed_Burst")), g.burst)
		g.LEAQ(indexed(list, g.copyOf(member(g.feed, "Feed_At")), 8), g.feed)
	})
	body()
	g.TESTQ(g.feed, g.feed)
	g.unless(g.JZ, func() {
		feed := g.param("feed")
		g.SUBQ(member(feed, "Feed_List"), g.feed)
		g.SHRQ(op.U8(3), g.feed)
		g.MOVQ(g.feed, member(feed, "Feed_At"))
	})
}

// beat emits one beat of the feed.
func (g *gen) beat() {
	g.CMPQ(g.feed, g.feedEnd)
	g.unless(g.JCC, func() {
		stop := g.copyOf(g.burst)
		g.LEAQ(indexed(g.feed, stop, 8), stop)
		g.CMPQ(stop, g.feedEnd)
		g.CMOVQHI(g.feedEnd, stop)
		top := g.here("prefetch")
		g.PREFETCHT1(at(g.copyOf(at(g.feed))))
		g.ADDQ(imm(8), g.feed)
		g.CMPQ(g.feed, stop)
		g.JCS(top)
	})
}
