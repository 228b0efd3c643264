package semelhttp

import (
	"maps"
	"net/http"
	"slices"
	"strconv"

	"semel.invalid/semel/internal/refusal"
	semelv1 "semel.invalid/semel/v1"
)

func (e *exchange) sendReplay(kept *semelv1.Response) {
	header := replayable(fromKept(kept.GetHeaders()))
	body := e.negotiate(e.request, header, kept.GetBody())
	// The ledger puts the policy's replay marker last.
	marker := fromKept(kept.GetHeaders()[max(len(kept.GetHeaders())-1, 0):])
	e.cors.allow(e.request, header, slices.Collect(maps.Keys(marker)))

	if len(body) <= partBytes {
		e.send(kept.GetStatus(), header, body, nil)
		return
	}
	// A client that is too slow to read a large replay has it cut off, and can ask again.
	room := room{budget: e.clientBudget}
	defer room.giveBack()
	_ = room.transfer(e.ClientTimeout, http.NewResponseController(e.writer).SetWriteDeadline, func() error {
		if room.grow(len(body)) {
			e.send(kept.GetStatus(), header, body, &room)
		} else {
			e.fail(refusal.Overloaded)
		}
		return nil
	})
}

func (e *exchange) sendRefusal(response *semelv1.Response) {
	header := fromKept(response.GetHeaders())
	e.cors.allow(e.request, header, slices.Sorted(maps.Keys(header)))
	e.send(response.GetStatus(), header, response.GetBody(), nil)
}

// send frames the response itself. A replay may have been committed by an operator or by another kind
// of client, so neither its status nor its length is trusted.
func (e *exchange) send(status uint32, header http.Header, body []byte, room *room) {
	if status == 0 {
		status = http.StatusOK
	} else if status < 200 || status > 599 {
		status = http.StatusInternalServerError
	}
	if e.request.Method != http.MethodHead {
		header.Del("Content-Length")
		if mayHaveBody(int(status)) {
			header.Set("Content-Length", strconv.Itoa(len(body)))
		}
	}

	sent := e.writer.Header()
	// An entry without values stops the server from guessing a Content-Type.
	if sent["Content-Type"] == nil {
		sent["Content-Type"] = nil
	}
	// Earlier middleware has run again. Its headers stay, unless the handler had replaced them.
	variesBy := split(sent["Vary"])
	maps.Copy(sent, header)
	for _, name := range variesBy {
		varyBy(sent, name)
	}
	e.writer.WriteHeader(int(status))
	for part := range slices.Chunk(body, partBytes) {
		if _, err := e.writer.Write(part); err != nil || room != nil && !room.grow(0) {
			return
		}
	}
}

func mayHaveBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}
