package receipt

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"semel.invalid/semel"
	semelv1 "semel.invalid/semel/v1"
)

const lockTimeout = "55P03"

// Reconciled has the same fields as the public type of that name.
type Reconciled struct {
	Committed, Freed []string
	Left             map[string]string
}

// left is an error whose text says why a record stays as it is.
type left string

func (reason left) Error() string { return string(reason) }

type reconciler struct {
	*Table
	client *semel.Client
	done   Reconciled
}

// Reconcile resolves the abandoned records that no client retries. With an error, it still returns what
// it has done.
func (t *Table) Reconcile(ctx context.Context, client *semel.Client, namespace, endpoint string) (Reconciled, error) {
	r := &reconciler{t, client, Reconciled{Left: map[string]string{}}}
	request := &semelv1.ListRecordsRequest{Namespace: namespace, State: semelv1.State_STATE_ABANDONED, Endpoint: endpoint}
	if endpoint == "" {
		request.Labels = map[string]string{label: t.name}
	}
	for {
		page, err := client.Admin().ListRecords(ctx, request)
		if err != nil {
			return r.done, err
		}
		for _, record := range page.Records {
			if name, isLabelled := record.Labels[label]; isLabelled && name != t.name {
				continue
			}
			if err := r.note(record.Id, r.reconcile(ctx, record)); err != nil {
				return r.done, err
			}
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return r.done, nil
		}
	}
}

// note returns only the errors that must stop the pass.
func (r *reconciler) note(id string, err error) error {
	if reason, ok := errors.AsType[left](err); ok {
		r.done.Left[id] = string(reason)
		return nil
	}
	movedOn := []string{"WRONG_STATE", "NO_RECORD", "RESERVATION_LOST"}
	if failure, ok := errors.AsType[*semel.LedgerError](err); ok && slices.Contains(movedOn, failure.Reason) {
		r.done.Left[id] = "someone else has taken it up"
		return nil
	}
	return err
}

func (r *reconciler) reconcile(ctx context.Context, record *semelv1.Record) error {
	// A replica that sends no key id also ignores the filters that keep other work's records out.
	if len(record.KeyId) < keyDigits {
		return errNoKeyID
	}
	receipt, err := r.findOrBar(ctx, use{record.Id, record.KeyId, record.Fingerprint, int64(record.Attempt)})
	if err != nil {
		return err
	}
	resolve := &semelv1.ResolveRequest{RecordId: record.Id, Attempt: record.Attempt}
	if receipt == nil {
		if err = r.free(ctx, resolve); err == nil {
			r.done.Freed = append(r.done.Freed, record.Id)
		}
	} else if err = r.commit(ctx, resolve, receipt); err == nil {
		r.done.Committed = append(r.done.Committed, record.Id)
	}
	return err
}

// findOrBar returns nil if the attempts so far have no receipt, and can never get one.
func (r *reconciler) findOrBar(ctx context.Context, u use) (*row, error) {
	for {
		rows, err := r.find(ctx, u)
		if receipt := u.receipt(rows); err != nil || receipt != nil {
			return receipt, err
		}
		err = r.Transact(ctx, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, limitWaitSQL); err != nil {
				return err
			}
			barred, err := execute(ctx, tx, barSQL, u.values())
			if err == nil && len(barred) == 0 {
				return errLostRace
			}
			return err
		})
		if sqlState(err) == lockTimeout {
			return nil, left("its transaction is still open")
		}
		if !isLostRace(err) {
			return nil, err
		}
	}
}

func (r *reconciler) free(ctx context.Context, resolve *semelv1.ResolveRequest) error {
	// The record is read again, since its attempt may have gone on until it was barred.
	found, err := r.client.Get(ctx, &semelv1.GetRequest{Record: &semelv1.GetRequest_RecordId{RecordId: resolve.RecordId}})
	if err != nil {
		return err
	}
	if found.Record.GetCheckpoint() != nil {
		return left("its checkpoint says that work was done outside the database")
	}
	resolve.Verdict = &semelv1.ResolveRequest_NoEffect{NoEffect: true}
	_, err = r.client.Admin().Resolve(ctx, resolve)
	return err
}

func (r *reconciler) commit(ctx context.Context, resolve *semelv1.ResolveRequest, receipt *row) error {
	response, err := receipt.response()
	if err != nil {
		return err
	}
	if !receipt.givesBackClaims {
		resolve.Verdict = &semelv1.ResolveRequest_Response{Response: response}
		_, err = r.client.Admin().Resolve(ctx, resolve)
		return err
	}

	// Only a Commit can give claims back, and the client makes a bare Commit only in a batch.
	resolve.Verdict = &semelv1.ResolveRequest_TakeOver{TakeOver: true}
	taken, err := r.client.Admin().Resolve(ctx, resolve)
	if err != nil {
		return err
	}
	commit := &semelv1.CommitRequest{Token: taken.Reservation.GetToken(), Response: response, GiveBackClaims: true}
	item := &semelv1.BatchRequest_Item{Call: &semelv1.BatchRequest_Item_Commit{Commit: commit}}
	reply, err := r.client.Batch(ctx, &semelv1.BatchRequest{Items: []*semelv1.BatchRequest_Item{item}})
	if err == nil && reply.Items[0].GetFailure() != nil {
		return left("its Commit failed: " + reply.Items[0].GetFailure().Message)
	}
	return err
}
