// Package receipt follows the protocol of docs/reference/receipts.md, for semelsql and the middleware.
package receipt

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Table is the table of receipts in one database.
type Table struct {
	db *sql.DB
	// name is the value of the label that this database's records have.
	name string
}

// NewTable does not touch the database.
func NewTable(db *sql.DB, name string) *Table { return &Table{db, name} }

// Migrate creates the table if it is missing.
func (t *Table) Migrate(ctx context.Context) error {
	return t.Transact(ctx, func(tx *sql.Tx) error {
		if found, err := execute(ctx, tx, isMigratedSQL, nil); err != nil || len(found) > 0 {
			return err
		}
		// Not every driver takes two statements at once.
		for statement := range strings.SplitSeq(strings.TrimSuffix(MigrationSQL, ";\n"), ";") {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}

// Prune deletes the rows that expired over grace ago, a piece at a time, and counts them.
func (t *Table) Prune(ctx context.Context, grace time.Duration, piece int) (int, error) {
	for total := 0; ; {
		deleted, err := execute(ctx, t.db, pruneSQL, values{"grace": grace.Seconds(), "piece": piece})
		if total += len(deleted); err != nil || len(deleted) < piece {
			return total, err
		}
	}
}

// Transact commits unless use fails or panics. Once the transaction has begun, the end of ctx does not
// roll it back, so work that has returned its response is always committed.
func (t *Table) Transact(ctx context.Context, use func(*sql.Tx) error) error {
	connection, err := t.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	tx, err := connection.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := use(tx); err != nil {
		return err
	}
	return tx.Commit()
}

type txKey struct{}

// ContextWithTx returns a context in which [TxFrom] finds the transaction.
func ContextWithTx(ctx context.Context, tx *sql.Tx) context.Context {
	return context.WithValue(ctx, txKey{}, tx)
}

// TxFrom returns the work's transaction, or nil.
func TxFrom(ctx context.Context) *sql.Tx {
	tx, _ := ctx.Value(txKey{}).(*sql.Tx)
	return tx
}

// values has a statement's parameters by name.
type values map[string]any

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

var parameter = regexp.MustCompile(`:\w+`)

func query(ctx context.Context, on querier, statement string, named values) (*sql.Rows, error) {
	var arguments []any
	statement = parameter.ReplaceAllStringFunc(statement, func(name string) string {
		arguments = append(arguments, named[name[1:]])
		return "$" + strconv.Itoa(len(arguments))
	})
	return on.QueryContext(ctx, statement, arguments...)
}

// execute runs a statement that returns at most one column, and returns that column.
func execute(ctx context.Context, on querier, statement string, named values) ([]string, error) {
	rows, err := query(ctx, on, statement, named)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var column []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		column = append(column, value)
	}
	return column, rows.Err()
}

// sqlState reads the errors of pgx and of lib/pq.
func sqlState(err error) string {
	var failure interface{ SQLState() string }
	if errors.As(err, &failure) {
		return failure.SQLState()
	}
	return ""
}

var errLostRace = errors.New("another holder got there first")

// isLostRace also accepts a serialization failure and a deadlock.
func isLostRace(err error) bool {
	return err == errLostRace || sqlState(err) == "40001" || sqlState(err) == "40P01"
}
