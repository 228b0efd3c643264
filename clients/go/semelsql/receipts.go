// Package semelsql runs work in a PostgreSQL transaction that also writes its receipt, which is a row
// with the work's response. After any crash, a retry then either finds the receipt or runs the work, and
// no operator is needed.
//
// It works with a database/sql driver whose errors have the method SQLState, such as that of pgx.
package semelsql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"semel.invalid/semel"
	"semel.invalid/semel/internal/receipt"
	"semel.invalid/semel/internal/refusal"
	semelv1 "semel.invalid/semel/v1"
)

// Migration is the SQL that [Receipts.Migrate] runs, for a migration tool.
const Migration = receipt.MigrationSQL

// Receipts are the receipts in one database. Goroutines may share them.
type Receipts receipt.Table

// New returns the receipts in db. If services with different databases share a namespace, give each
// database its own name, so that the reconciler can tell their records apart. An empty name is "default".
func New(db *sql.DB, name string) *Receipts {
	return (*Receipts)(receipt.NewTable(db, cmp.Or(name, "default")))
}

func (r *Receipts) table() *receipt.Table { return (*receipt.Table)(r) }

// A Tx is a [sql.Tx] without Commit and Rollback, because the transaction must end with its receipt.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// TxFrom returns the transaction of a handler under the middleware. It is nil if the request is exempt.
func TxFrom(ctx context.Context) Tx {
	if tx := receipt.TxFrom(ctx); tx != nil {
		return tx
	}
	return nil
}

// Work is a [semel.Work] whose writes go through tx. They are committed when the work returns a response,
// and rolled back when it fails or panics.
type Work func(ctx context.Context, attempt *semel.Attempt, tx Tx) (*semelv1.Response, error)

// The ledger would have given these outcomes where a receipt gives these refusals.
var outcomes = map[*refusal.Refusal]semelv1.Outcome{
	refusal.Conflict:      semelv1.Outcome_OUTCOME_CONFLICT,
	refusal.Unresolved:    semelv1.Outcome_OUTCOME_UNRESOLVED,
	refusal.NotReplayable: semelv1.Outcome_OUTCOME_NOT_REPLAYABLE,
}

// Once is [semel.Client.Once], with the work in a transaction that also writes its receipt. After any
// crash or error, the next call with the key resumes.
//
// A lost hold does not cancel the work's context, because the open transaction keeps other attempts out.
func (r *Receipts) Once(
	ctx context.Context, client *semel.Client, request *semelv1.ReserveRequest, work Work,
) (*semel.Answer, error) {
	hasRun := false
	request, protected := r.table().Protect(ctx, request, func(ctx context.Context, attempt *semel.Attempt) (*semelv1.Response, error) {
		hasRun = true
		if attempt.Reservation().Token == "" {
			return r.withoutReceipt(ctx, attempt, work)
		}
		return work(ctx, attempt, TxFrom(ctx))
	})
	answer, err := client.Once(ctx, request, protected)
	if refused, ok := errors.AsType[*refusal.Refusal](err); ok {
		return answerWith(refused), nil
	}
	if hasRun || answer == nil || answer.Outcome != semelv1.Outcome_OUTCOME_ACQUIRED {
		return answer, err
	}
	if answer.Response.BodyOmitted {
		return answerWith(refusal.NotReplayable), err
	}
	answer.Outcome = semelv1.Outcome_OUTCOME_REPLAYED
	return answer, err
}

func (r *Receipts) withoutReceipt(ctx context.Context, attempt *semel.Attempt, work Work) (response *semelv1.Response, err error) {
	err = r.table().Transact(ctx, func(tx *sql.Tx) (err error) {
		response, err = work(receipt.ContextWithTx(ctx, tx), attempt, tx)
		return err
	})
	return response, err
}

func answerWith(refused *refusal.Refusal) *semel.Answer {
	return &semel.Answer{
		Outcome:  outcomes[refused],
		Response: refusal.Wording{}.Render(refused),
		Refusal:  &semelv1.Refusal{Code: refused.Code, Message: refused.Message},
	}
}

// Migrate creates the table if it is missing. It is safe to call at every start.
func (r *Receipts) Migrate(ctx context.Context) error { return r.table().Migrate(ctx) }

// ReconcileOptions choose the records to reconcile.
type ReconcileOptions struct {
	Namespace string
	// Endpoint is a route such as "POST /payouts". It vouches that the work of every record on that route
	// writes receipts. Without it, only the records that were made with these receipts are touched.
	Endpoint string
}

// Reconciled says what became of each abandoned record, by its id.
type Reconciled struct {
	Committed, Freed []string
	// Left has the records that this pass could not resolve, each with the reason.
	Left map[string]string
}

// Reconcile commits the abandoned records that have a receipt, and frees those that can never get one.
// The client needs the right to call Admin. With an error, Reconcile still returns what it has done.
func (r *Receipts) Reconcile(ctx context.Context, client *semel.Client, options ReconcileOptions) (Reconciled, error) {
	done, err := r.table().Reconcile(ctx, client, options.Namespace, options.Endpoint)
	return Reconciled(done), err
}

// PruneOptions say which rows to delete, and how.
type PruneOptions struct {
	// Grace is how long a row stays after it has expired. It must be longer than any record stays
	// abandoned, or that record's work could run again. The default is 31 days.
	Grace time.Duration
	// Piece is how many rows one transaction deletes. The default is 1,000.
	Piece int
}

// Prune deletes old rows, and returns how many.
func (r *Receipts) Prune(ctx context.Context, options PruneOptions) (int, error) {
	if options.Grace < 0 || options.Piece < 0 {
		return 0, errors.New("semelsql: neither the grace nor the piece can be negative")
	}
	return r.table().Prune(ctx, cmp.Or(options.Grace, 31*24*time.Hour), cmp.Or(options.Piece, 1000))
}
