"""Growing single trees and forests."""
