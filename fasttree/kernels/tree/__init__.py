"""The grower of single trees and forests."""
