package httpx

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ration/ration/internal/control"
)

// mostCount keeps arithmetic on a count finite.
const mostCount = 1e15

// readQuotas returns what a response states, or nil. A response from a cache describes the past.
func readQuotas(req *http.Request, h http.Header) *control.Statement {
	var counts []control.Count
	perRoute := h[routeResourceHeader] != nil
	for i := range quotaRows {
		row := &quotaRows[i]
		if count, ok := row.read(h); ok {
			count.Name = uint64(i)
			counts = append(counts, count)
			perRoute = perRoute || row.perRoute
		}
	}
	for _, field := range h["Ratelimit"] {
		counts = appendPolicies(counts, h, field)
	}
	if counts == nil || decimal(h.Get("Age")) > 0 || h["X-From-Cache"] != nil {
		return nil
	}
	var resource uint64
	if perRoute && h[routeResourceHeader] == nil {
		resource = Route(req)
	}
	// Quotas of different sizes are different quotas, such as those of two models.
	for _, count := range counts {
		resource = 31*resource + uint64(count.Limit)
	}
	for _, name := range resourceHeaders {
		resource += maphash.String(seed, h.Get(name))
	}
	return &control.Statement{Resource: resource, Counts: counts, PerRoute: perRoute}
}

func (r *quotaRow) read(h http.Header) (count control.Count, ok bool) {
	if h[cmp.Or(r.remaining, r.usedOfLimit)] == nil {
		return count, false
	}
	count = control.Count{Refills: r.refills, IsTokens: r.isTokens}
	if r.usedOfLimit != "" {
		used, limit, _ := strings.Cut(h.Get(r.usedOfLimit), "/")
		count.Limit, count.Remaining = leadingCount(limit), max(leadingCount(limit)-leadingCount(used), 0)
		count.Reset = span(1-count.Remaining/max(count.Limit, 1), r.drainsIn)
		return count, count.Limit > 0 && leadingCount(used) >= 0
	}
	count.Limit, count.Remaining = max(leadingCount(h.Get(r.limit)), 0), leadingCount(h.Get(r.remaining))
	count.Reset, count.ResetIsDate = untilReset(h, cmp.Or(h.Get(r.resetAfter), h.Get(r.reset)))
	return count, count.Remaining >= 0 && (count.Limit > 0 || !r.refills)
}

// leadingCount reads the number before any parameters or further values, or gives -1.
func leadingCount(value string) float64 {
	if i := strings.IndexAny(value, ",;"); i >= 0 {
		value = value[:i]
	}
	return min(decimal(value), mostCount)
}

// appendPolicies reads the IETF's RateLimit field. Later drafts give counts as parameters of each policy, and the
// seventh as members of the whole field.
func appendPolicies(counts []control.Count, h http.Header, field string) []control.Count {
	add := func(name, limit, remaining, reset string) {
		count := control.Count{Name: maphash.String(seed, name), Limit: max(leadingCount(limit), 0), Remaining: leadingCount(remaining)}
		if count.Reset, count.ResetIsDate = untilReset(h, reset); count.Remaining >= 0 {
			counts = append(counts, count)
		}
	}
	whole := map[string]string{}
	for _, member := range splitUnquoted(field, ',') {
		params, parts := map[string]string{}, splitUnquoted(member, ';')
		for _, param := range parts {
			name, value, _ := strings.Cut(param, "=")
			name = strings.ToLower(strings.TrimSpace(name))
			params[name], whole[name] = value, value
		}
		add(strings.TrimSpace(parts[0]), "", cmp.Or(params["r"], params["a"]), cmp.Or(params["t"], params["w"]))
	}
	add("", whole["limit"], whole["remaining"], whole["reset"])
	return counts
}

func isSpentWindow(c control.Count) bool { return !c.Refills && c.Remaining < 1 }

// spentFor reports whether a window has no calls left, and how long until it has, if that is said. s may be nil.
func spentFor(s *control.Statement) (wait time.Duration, isSpent bool) {
	if s == nil {
		return 0, false
	}
	for _, count := range s.Counts {
		if isSpentWindow(count) {
			wait, isSpent = max(wait, count.Reset), true
		}
	}
	return wait, isSpent
}

// usable leaves out counts that do not say when they come back. A wait that the response names outranks a spent window's.
func usable(s *control.Statement, named time.Duration) *control.Statement {
	if s == nil {
		return nil
	}
	s.Counts = slices.DeleteFunc(s.Counts, func(c control.Count) bool {
		return c.Reset == 0 && (!c.Refills || !c.ResetIsDate && c.Remaining < c.Limit)
	})
	for i := range s.Counts {
		if c := &s.Counts[i]; named > 0 && isSpentWindow(*c) {
			c.Reset = named
		}
	}
	if len(s.Counts) == 0 {
		return nil
	}
	return s
}
