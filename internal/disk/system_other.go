//go:build !unix

package disk

import "io/fs"

func descriptorLimit() int { return 0 }

func ownerOf(fs.FileInfo) (uid int, known bool) { return 0, false }
