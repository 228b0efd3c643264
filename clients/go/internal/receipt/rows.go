package receipt

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"strings"

	"semel.invalid/semel/internal/fit"
	semelv1 "semel.invalid/semel/v1"
)

// A key id is 32 digits for the key, and then 16 for the endpoint. In a fingerprint, a word of 32 digits
// names a request.
const (
	keyDigits, requestDigits  = 32, 32
	anyEndpoint, lastEndpoint = "0000000000000000", "ffffffffffffffff"
)

// A use is one use of a key, at one of its attempts.
type use struct {
	recordID, keyID, fingerprint string
	attempt                      int64
}

func (u use) values() values {
	return values{"record_id": u.recordID, "key_id": u.keyID, "fingerprint": u.fingerprint, "attempt": u.attempt}
}

type row struct {
	recordID string
	// A row without a fingerprint is no receipt but a bar, which stops attempts up to its own from
	// getting one.
	keyID, fingerprint         sql.NullString
	attempt                    int64
	status                     uint32
	headers                    string
	body                       sql.Null[[]byte]
	givesBackClaims, isExpired bool
}

func (r *row) isLive() bool { return r.keyID.Valid && !r.isExpired }

func (r *row) response() (*semelv1.Response, error) {
	response := &semelv1.Response{Status: r.status, Body: r.body.V, BodyOmitted: !r.body.Valid}
	var pairs [][2]string
	if err := json.Unmarshal([]byte(r.headers), &pairs); err != nil {
		return nil, err
	}
	for _, pair := range pairs {
		response.Headers = append(response.Headers, &semelv1.Header{Name: pair[0], Value: pair[1]})
	}
	return response, nil
}

func toColumns(response *semelv1.Response) values {
	response = fit.Response(response)
	pairs := [][2]string{}
	for _, header := range response.Headers {
		pairs = append(pairs, [2]string{header.Name, header.Value})
	}
	// Strings always have a JSON form.
	headers, _ := json.Marshal(pairs)
	columns := values{"status": int64(response.Status), "headers": string(headers)}
	if !response.BodyOmitted {
		// A driver would write a nil slice as NULL, which means that the body was not kept.
		columns["body"] = append([]byte{}, response.Body...)
	}
	return columns
}

// find reads outside the work's transaction, where SERIALIZABLE cannot count it against the work.
func (t *Table) find(ctx context.Context, u use) ([]*row, error) {
	key := u.keyID[:keyDigits]
	between := values{"record_id": u.recordID, "first_key_id": key + anyEndpoint, "last_key_id": key + lastEndpoint}
	rows, err := query(ctx, t.db, findSQL, between)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var found []*row
	for rows.Next() {
		r := &row{}
		err := rows.Scan(&r.recordID, &r.keyID, &r.fingerprint, &r.attempt, &r.status, &r.headers, &r.body,
			&r.givesBackClaims, &r.isExpired)
		if err != nil {
			return nil, err
		}
		found = append(found, r)
	}
	return found, rows.Err()
}

// receipt returns nil if the use has none. A record's own receipt counts at any age, since an abandoned
// record outlasts its retention.
func (u use) receipt(rows []*row) *row {
	var same *row
	for _, r := range rows {
		if r.recordID == u.recordID && r.fingerprint.Valid {
			return r
		}
		namesRequest := func(word string) bool { return len(word) == requestDigits }
		if same == nil && r.isLive() && slices.ContainsFunc(u.sharedWords(r), namesRequest) {
			same = r
		}
	}
	return same
}

// conflictsWith and isBarredBy are for a use that has no receipt.
func (u use) conflictsWith(r *row) bool {
	isPerScope := strings.HasSuffix(u.keyID, anyEndpoint)
	return r.isLive() && (isPerScope || r.keyID.String == u.keyID || len(u.sharedWords(r)) > 0)
}

func (u use) isBarredBy(r *row) bool { return r.recordID == u.recordID && r.attempt >= u.attempt }

func (u use) sharedWords(r *row) []string {
	theirs := strings.Fields(r.fingerprint.String)
	return slices.DeleteFunc(strings.Fields(u.fingerprint), func(word string) bool { return !slices.Contains(theirs, word) })
}
