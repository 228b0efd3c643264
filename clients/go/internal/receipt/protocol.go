package receipt

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/edge"
	"semel.invalid/semel/internal/refusal"
	semelv1 "semel.invalid/semel/v1"
)

const (
	// This label says that a record's work writes receipts. Its value names the database.
	label = "receipts"
	// Each lost race leaves a row for the next look to find, so two rounds are nearly always enough.
	maxRounds = 10
)

var errNoKeyID = errors.New("receipts need a key id, which a replica of version 0.1.0 does not send")

// Protect returns a Reserve and work to give to Once. That work answers from a receipt, or else runs the
// given work in the transaction that writes one. Exempt work gets no transaction.
//
// The given work's context comes from ctx, and a lost hold does not cancel it. The open transaction
// keeps other attempts out, so the work does best to finish.
func (t *Table) Protect(
	ctx context.Context, request *semelv1.ReserveRequest, work semel.Work,
) (*semelv1.ReserveRequest, semel.Work) {
	resuming := &semelv1.ReserveRequest{}
	proto.Merge(resuming, request)
	proto.Merge(resuming, &semelv1.ReserveRequest{Resume: new(true), Labels: map[string]string{label: t.name}})

	return resuming, func(working context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		if !edge.HoldsKey(attempt) {
			return work(working, attempt)
		}
		reservation := attempt.Reservation()
		p := &protocol{
			Table:   t,
			use:     use{reservation.RecordId, reservation.KeyId, reservation.Fingerprint, int64(reservation.Attempt)},
			attempt: attempt,
			work:    work,
		}
		response, err := p.run(semel.ContextWithAttempt(ctx, attempt))
		if !p.hasWorked {
			edge.ChargeNothing(attempt, resuming)
		}
		if err != nil && !p.hasWorked {
			if p.beganWithoutReceipts() {
				// An operator must resolve this record, and looks for it by what stopped its work.
				err = semel.WithReason(err, attempt.Resumed().GetReleaseReason())
			}
			err = attempt.NoEffect(err)
		}
		return response, err
	}
}

// A protocol is one attempt's way through the steps.
type protocol struct {
	*Table
	use       use
	attempt   *semel.Attempt
	work      semel.Work
	hasWorked bool
}

func (p *protocol) beganWithoutReceipts() bool {
	return p.use.attempt > 1 && p.attempt.Resumed().GetLabels()[label] != p.name
}

func (p *protocol) run(ctx context.Context) (*semelv1.Response, error) {
	if len(p.use.keyID) < keyDigits {
		return nil, errNoKeyID
	}
	for range maxRounds {
		rows, err := p.find(ctx, p.use)
		switch receipt := p.use.receipt(rows); {
		case err != nil:
			return nil, err
		case receipt != nil:
			if receipt.givesBackClaims {
				p.attempt.GiveBackClaims()
			}
			return receipt.response()
		case slices.ContainsFunc(rows, p.use.conflictsWith):
			return nil, semel.WithReason(refusal.Conflict, "conflict with a receipt")
		case slices.ContainsFunc(rows, p.use.isBarredBy):
			return nil, edge.Because("barred by the reconciler")
		case p.beganWithoutReceipts():
			// The first attempt wrote no receipt here, so the lack of one proves nothing.
			return nil, refusal.Unresolved
		}

		var response *semelv1.Response
		err = p.Transact(ctx, func(tx *sql.Tx) (err error) {
			response, err = p.workWithReceipt(ctx, tx, len(rows) > 0)
			return err
		})
		// The work's errors are its own, and never a reason to look again.
		if p.hasWorked || !isLostRace(err) {
			return response, err
		}
	}
	return nil, edge.Because("its receipt could not be opened")
}

func (p *protocol) workWithReceipt(ctx context.Context, tx *sql.Tx, hasOldRows bool) (*semelv1.Response, error) {
	reservation, named := p.attempt.Reservation(), p.use.values()
	named["fence"], named["retention"] = reservation.Fence, reservation.Retention.AsDuration().Seconds()
	if hasOldRows {
		for _, statement := range []string{retireSQL, unbarSQL} {
			if _, err := execute(ctx, tx, statement, named); err != nil {
				return nil, err
			}
		}
	}
	// The insert waits for an old holder whose transaction is still open.
	opened, err := execute(ctx, tx, openSQL, named)
	if err != nil || len(opened) == 0 {
		return nil, cmp.Or(err, errLostRace)
	}

	p.hasWorked = true
	response, err := p.work(ContextWithTx(ctx, tx), p.attempt)
	if err != nil {
		return nil, err
	}

	maps.Copy(named, toColumns(response))
	named["gives_back_claims"], named["transaction_id"] = p.attempt.GivesBackClaims(), opened[0]
	filled, err := execute(context.WithoutCancel(ctx), tx, fillSQL, named)
	if err != nil || len(filled) == 0 {
		return nil, cmp.Or(err, edge.Because("the work ended the transaction that it was given"))
	}
	return response, nil
}
